"""Rejects command-line flags that would have no effect.

The keys of a `--config` file are exempt: one file may serve several modes, and a run stores every key.
"""

from collections.abc import Collection
from pathlib import Path

from dragoman.utils.config.introspection import format_suggestion, get_all_options, get_modes
from dragoman.utils.config.schema import Config
from dragoman.utils.config.yaml_file import Settings
from dragoman.utils.errors import UserError

_REMEDIES = {
    ("evaluate", "input"): "Give the sources and their references as --test_file SOURCES REFERENCES.",
    ("evaluate", "output"): "Redirect stdout, or give --no-train to keep the translations.",
    ("evaluate", "dashboard"): "--no-train prints the command that opens TensorBoard.",
    ("evaluate", "extra_valid"): "Score one set at a time with --test_file.",
    ("inspect", "input"): "Give the corpus as --train_file.",
    ("train", "input"): "Give the corpus as --train_file, or put translate before the flags.",
    ("train", "output"): "Give the run directory as --output_dir.",
    ("translate", "test_file"): "Give the text as --input.",
    **{(mode, "output_dir"): "Give --output." for mode in ("translate", "inspect", "export")},
    **{
        (mode, "arch"): "--arch is for training: give the resulting run directory as --model."
        for mode in ("evaluate", "translate", "export")
    },
}
_DECODING_FLAGS = (
    *("revision", "is_pretrained", "prefix", "prompt", "precision"),
    *("num_beams", "length_penalty", "max_target_length", "placeholder_pattern"),
)


def check_flag_modes(mode: str, flags: Settings) -> None:
    unused_names = [name for name in flags if mode not in get_modes(name)]
    if not unused_names:
        return
    command = "--no-train" if flags.get("train") is False and mode == "evaluate" else mode
    descriptions = [f"{_format_flag(name, flags)} (a flag of {', '.join(get_modes(name))})" for name in unused_names]
    remedies = [_REMEDIES[mode, name] for name in unused_names if (mode, name) in _REMEDIES]
    default_remedy = "Remove it." if len(unused_names) == 1 else "Remove them."
    raise UserError(f"{command} does not use {', '.join(descriptions)}. {' '.join(remedies) or default_remedy}")


def check_unset_names(flags: Settings) -> None:
    for name in flags.get("unset", ()):
        if name not in (options := get_all_options()):
            raise UserError(f"--unset {name}: there is no such option.{format_suggestion(name, options)}")
        if name in flags:
            raise UserError(f"--unset {name} contradicts {_format_flag(name, flags)}. Give one of them.")


def check_flag_prerequisites(config: Config, flags: Settings) -> None:
    for names, is_satisfied, prerequisite in _list_prerequisites(config, flags):
        for name in names:
            if name in flags and not is_satisfied:
                raise UserError(f"{_format_flag(name, flags)} needs {prerequisite}, and has no effect here. Remove it.")


def _list_prerequisites(config: Config, flags: Settings) -> list[tuple[Collection[str], object, str]]:
    """Return rows of option names, whether their prerequisite holds, and its description."""
    is_evaluate, optimizer = config.mode == "evaluate", config.optimizer or "adamw"
    has_corpus = config.train_file or config.dataset
    has_hub_model = not config.arch and not all(
        Path(name).expanduser().exists() for name in config.model or [config.model_name]
    )
    has_teacher = config.teacher or config.reverse_teacher
    scores_only_files = is_evaluate and config.hypotheses and not config.model
    runs_model = not scores_only_files and config.mode != "export" and (config.mode != "inspect" or has_teacher)
    # --no-train scores the validation set too, unless the files of --hypotheses or --references tie it to one set.
    scores_only_test_set = is_evaluate and config.test_file and (config.train or config.hypotheses or config.references)
    return [
        (["unset"], config.config or config.resume, "--config or --resume"),
        (["valid_file"], not scores_only_test_set, "a command without --test_file"),
        (["seed"], config.mode != "translate" or config.temperature, "--temperature"),
        (["seed", "num_workers", "cache_dir"], not scores_only_files or config.has_data, "--model beside --hypotheses"),
        (["add_language"], not config.arch, "a multilingual --model in place of --arch"),
        (["teacher_beams"], has_teacher, "--teacher or --reverse_teacher"),
        (["general_ratio"], config.general_file, "--general_file"),
        (["source_column", "target_column"], config.has_data or config.extra_valid, "a table, such as --train_file"),
        (["clean", "debug"], config.mode in ("train", "inspect") or has_corpus, "--train_file or --dataset"),
        (["revision"], has_hub_model, "a Hub id as --model"),
        (["is_pretrained"], not (config.arch and flags.get("is_pretrained")), "--model in place of --arch"),
        (["betas"], optimizer in ("adamw", "adam", "muon"), "--optimizer adamw, adam or muon"),
        (["epsilon"], optimizer not in ("sgd", "adafactor"), f"another --optimizer than {optimizer}"),
        (["weight_decay_steps"], config.weight_decay, "--weight_decay above 0"),
        (["dropout_warmup_epochs"], config.dropout != 0 or config.token_dropout, "--dropout above 0"),
        (["best_metric", "valid_samples"], config.validate or config.mode != "train", "--validate"),
        (["output_dir"], not (is_evaluate and config.train), "--no-train"),
        (["train"], not (is_evaluate and config.train), "the train mode"),
        (["add_language"], not (is_evaluate and config.is_pretrained), "training, or --no-is_pretrained"),
        (_DECODING_FLAGS, not scores_only_files, "--model beside --hypotheses"),
        (["device"], runs_model or config.device in ("auto", "cpu"), "the value cpu where no model runs on a GPU"),
    ]


def _format_flag(name: str, flags: Settings) -> str:
    return f"--no-{name}" if flags[name] is False else f"--{name}"
