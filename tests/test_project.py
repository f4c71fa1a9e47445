"""The files that describe the project agree with its code."""

import ast
import re
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

from docs.write_flags import PAGE, format_flag_reference

ROOT = Path(__file__).parent.parent
PACKAGES = ("pre_processor", "training_func", "utils")
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())


def list_modules(*directories):
    return [path for directory in directories for path in (ROOT / directory).rglob("*.py")]


def parse_distribution_names(requirements):
    return {re.match(r"[\w-]+", line)[0].lower().replace("_", "-") for line in requirements}


def find_undeclared_imports(modules, requirements):
    imported = set()
    for node in (node for path in modules for node in ast.walk(ast.parse(path.read_bytes()))):
        if isinstance(node, ast.Import):
            imported |= {alias.name.partition(".")[0] for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and not node.level:
            imported.add(node.module.partition(".")[0])
    providers, declared = packages_distributions(), parse_distribution_names(requirements)
    third_party = imported - sys.stdlib_module_names - {path.stem for path in ROOT.iterdir()} - {"dragoman"}
    return {name for name in third_party if not parse_distribution_names(providers.get(name, [name])) & declared}


def test_flag_reference_is_current():
    assert PAGE.read_text(encoding="utf-8") == format_flag_reference(), "run `make flags`"


def test_wheel_lists_every_package():
    directories = {".".join(path.parent.relative_to(ROOT).parts) for path in list_modules(*PACKAGES)}
    expected = {"dragoman", "dragoman.examples.data", *(f"dragoman.{directory}" for directory in directories)}
    assert set(PYPROJECT["tool"]["setuptools"]["packages"]) == expected


def test_imported_libraries_have_range_and_pin():
    ranges = PYPROJECT["project"]["dependencies"]
    pins = re.findall(r"^[\w-]+==[\d.]+(?=;|$)", (ROOT / "requirements.txt").read_text(), re.MULTILINE)
    assert not find_undeclared_imports([ROOT / "main.py", *list_modules(*PACKAGES)], ranges)
    assert not find_undeclared_imports(list_modules("tests"), pins)
    assert parse_distribution_names(ranges) <= parse_distribution_names(pins)


def test_user_modules_do_not_shadow_the_package(tmp_path):
    for name in ("main.py", "utils.py"):
        (tmp_path / name).write_text("raise SystemExit('not ours')")
    start = f"import runpy; runpy.run_path({str(ROOT / 'main.py')!r}, run_name='__main__')"
    result = subprocess.run([sys.executable, "-c", start, "--help"], cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    assert "--train_file" in result.stdout
