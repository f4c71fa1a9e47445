import json

import pytest

from dragoman.training_func.commands import export
from dragoman.training_func.models.loading import save_model
from dragoman.utils.config.schema import Config
from dragoman.utils.errors import UserError
from tests.support.tiny_models import PAIRS, get_tiny_model_directory
from tests.training_func.inference.test_engines import LIMIT, load_perturbed_model, plain, text_of


@pytest.fixture
def run_export(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run_with_flags(family="t5", **flags):
        save_model(*load_perturbed_model(family), tmp_path / "run" / "best")
        (tmp_path / "run/translations").mkdir(exist_ok=True)
        rows = [json.dumps({"source": source, "target": target}) + "\n" for source, target in PAIRS[:3]]
        (tmp_path / "run/translations/valid.jsonl").write_text("".join(rows))
        defaults = {"model": ("run",), "output": "out", "num_beams": 1, "max_target_length": LIMIT, "json": True}
        export.execute_command(Config(mode="export", **defaults | flags))
        output = capsys.readouterr().out
        return json.loads(output) if (defaults | flags)["json"] else output

    return run_with_flags


@pytest.mark.parametrize("format", ["ctranslate2", "transformers"])
@pytest.mark.parametrize("family", ["flan-t5", "marian-multi", "marian-separate", "mbart25", "m2m100", "nllb"])
def test_export_and_snippet_match_original(run_export, capsys, family, format):
    result = run_export(family, format=format)
    assert result["sentences"] == result["identical"] == 3
    assert result["export"]["chrf"] == result["original"]["chrf"]
    exec(result["snippet"], {})
    model, pair_tokenizer = load_perturbed_model(family)
    assert (
        " ".join(capsys.readouterr().out.split())
        == text_of(pair_tokenizer, plain(model, pair_tokenizer, PAIRS[0][0]))
        != ""
    )


@pytest.mark.parametrize(
    ("format", "precision"), [("ctranslate2", "int8"), ("ctranslate2", "bf16"), ("transformers", "bf16")]
)
def test_lower_precision_makes_a_smaller_directory(run_export, format, precision):
    result = run_export(format=format, precision=precision)
    assert result["export"]["bytes"] < 0.6 * result["original"]["bytes"]


def test_validation_set_precedence(run_export, tmp_path):
    (tmp_path / "valid.tsv").write_text("".join(f"{source}\t{target}\n" for source, target in PAIRS[:5]))
    assert "5 sentences of valid.tsv" in run_export(valid_file=("valid.tsv",), json=False)
    output = run_export(model=("run/best",), output="other", valid_samples=4, json=False)
    assert "4 sentences of the bundled example" in output
    assert "import ctranslate2" in output


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"output": None}, "needs --output"),
        ({"output": "run"}, "not an empty directory"),
        ({"format": "transformers", "precision": "int8"}, "cannot hold --precision int8"),
        ({"precision": "fp16"}, "overflow"),
        ({"model": "t5", "target_lang": "cs"}, "--valid_file"),
    ],
)
def test_invalid_export_is_refused_and_writes_nothing(run_export, tmp_path, flags, message):
    if "model" in flags:
        flags = flags | {"model": (str(get_tiny_model_directory("t5")),)}
    with pytest.raises(UserError, match=message):
        run_export(**flags)
    assert [path.name for path in tmp_path.iterdir()] == ["run"]
