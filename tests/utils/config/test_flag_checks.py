import re
import shlex
from pathlib import Path

import pytest

from dragoman.utils.arg_parser import parse_config
from dragoman.utils.config.schema import MODES
from dragoman.utils.config.yaml_file import extract_settings, format_yaml
from dragoman.utils.errors import UserError

ROOT = Path(__file__).parents[3]


def parse_command(command):
    return parse_config(shlex.split(command, comments=True))


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("evaluate --input test.en --references test.de", "evaluate does not use --input.*--test_file"),
        ("evaluate --n_samples 10", "evaluate does not use --n_samples"),
        ("translate --output_dir out", r"translate does not use --output_dir.*Give --output\."),
        ("translate --epochs 3 --no-clean", r"--epochs \(a flag of train\), --no-clean"),
        ("inspect --num_beams 2", "inspect does not use --num_beams"),
        ("export --temperature 1", "export does not use --temperature"),
        ("--format ctranslate2", "train does not use --format"),
        ("--no-train -lr 0.1", "--no-train does not use --learning_rate"),
        ("--teacher_beams 1", "--teacher_beams needs --teacher or --reverse_teacher"),
        ("--general_ratio 2", "--general_ratio needs --general_file"),
        ("--optimizer sgd --betas 0.8 0.9", "--betas needs --optimizer adamw"),
        ("--optimizer adafactor --epsilon 1e-6", "--epsilon needs"),
        ("--weight_decay_steps 100", "--weight_decay_steps needs --weight_decay"),
        ("--no-validate --best_metric chrf", "--best_metric needs --validate"),
        ("--arch tiny --is_pretrained", "--is_pretrained needs --model"),
        ("--model . --revision main", "--revision needs a Hub id"),
        ("evaluate --output_dir scored", "--output_dir needs --no-train"),
        ("evaluate --hypotheses a --references b --num_beams 2", "--num_beams needs --model"),
        ("evaluate --test_file a --valid_file b", "--valid_file needs a command without --test_file"),
        ("evaluate --hypotheses a --references b --device cuda", "--device needs the value cpu"),
        ("evaluate --hypotheses a --references b --seed 1", "--seed needs --model"),
        ("evaluate --hypotheses a --references b --num_workers 1", "--num_workers needs --model"),
        ("evaluate --hypotheses a --references b --cache_dir c", "--cache_dir needs --model"),
        ("inspect --device cuda", "--device needs the value cpu"),
        ("translate --seed 1", "--seed needs --temperature"),
        ("--arch tiny --add_language", "--add_language needs a multilingual --model"),
        ("export --device cuda", "--device needs the value cpu"),
    ],
)
def test_ineffective_flag_is_rejected(command, message):
    with pytest.raises(UserError, match=message):
        parse_command(command)


@pytest.mark.parametrize("mode", MODES)
def test_config_file_may_hold_keys_of_other_modes(tmp_path, mode):
    (path := tmp_path / "shared.yaml").write_text("epochs: 2\nn_best: 2\nformat: transformers\nteacher_beams: 3\n")
    assert parse_config([mode, "--config", str(path)]).mode == mode


@pytest.mark.parametrize("mode", ["evaluate", "translate", "export"])
@pytest.mark.parametrize("training_flags", ["--lora", "--arch tiny"])
def test_stored_config_applies_to_the_trained_model(tmp_path, mode, training_flags):
    (path := tmp_path / "config.yaml").write_text(format_yaml(extract_settings(parse_command(training_flags))))
    assert parse_config([mode, "--config", str(path), "--model", "run"]).model == ("run",)


def test_every_documented_command_is_accepted():
    text = "\n".join(page.read_text(encoding="utf-8") for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")])
    code = "".join(re.findall(r"^```sh\n(.*?)^```", text, re.MULTILINE | re.DOTALL)).replace("\\\n", " ")
    commands = re.findall(r"(?:^dragoman|main\.py) ([^|>\n]*)", code, re.MULTILINE)
    standalone_commands = [command for command in commands if not re.search("--resume|--config|FLAGS", command)]
    assert len(standalone_commands) > 25
    for command in standalone_commands:
        parse_command(command)
