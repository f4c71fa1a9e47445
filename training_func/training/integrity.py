"""Finds corrupt files in a run directory. Without a manifest, only the structure of the files can be verified."""

import json
import zipfile
from pathlib import Path

from safetensors import SafetensorError, safe_open

from dragoman.utils.checksums import find_corruption
from dragoman.utils.run_directory import BEST, EDITABLE_MODEL_FILES, MODEL_STATE


def find_directory_corruption(
    directory: Path, required_patterns: tuple[str, ...], editable_suffixes: tuple[str, ...] = ()
) -> str | None:
    """Describe the first corrupt or missing file of a checkpoint or model directory, or return None."""
    if problem := find_corruption(directory, editable_suffixes):
        return problem
    for pattern in required_patterns:
        if not any(directory.glob(pattern)):
            return f"{pattern} is missing"
    for path in directory.glob("[!.]*"):
        try:
            if path.suffix == ".json":
                json.loads(path.read_bytes())
            elif path.suffix == ".safetensors":
                safe_open(path, "numpy")
        except (OSError, ValueError, SafetensorError):
            return f"{path.name} is not a valid {path.suffix} file"
    return None


def find_best_model_corruption(run_directory: Path) -> str | None:
    if not (run_directory / BEST).is_dir():
        return "it is missing"
    required_patterns = ("config.json", "dragoman.json", "model*.safetensors")
    return find_directory_corruption(run_directory / BEST, required_patterns, EDITABLE_MODEL_FILES)


def is_model_state_intact(run_directory: Path) -> bool:
    """`torch.save` writes a zip archive with a CRC for each tensor, which `torch.load` does not verify."""
    try:
        with zipfile.ZipFile(run_directory / MODEL_STATE) as archive:
            return archive.testzip() is None
    except (OSError, ValueError, EOFError, RuntimeError, zipfile.BadZipFile):
        return False
