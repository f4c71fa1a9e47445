"""Finds the model that `--model` names, without importing torch or transformers."""

import json
import os
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dragoman.pre_processor.hub_files import CUSTOM_CODE_HINT, download_file, download_optional_file, wrap_load_errors
from dragoman.pre_processor.model_families import FAMILIES_BY_MODEL_TYPE, get_model_family, get_unsupported_reason
from dragoman.pre_processor.model_settings import SETTINGS_FILE, read_model_settings
from dragoman.pre_processor.tokenization.language_varieties import LanguagePair, parse_language_list
from dragoman.utils.config.schema import DEFAULT_MODEL
from dragoman.utils.errors import UserError
from dragoman.utils.languages import SIDES
from dragoman.utils.run_directory import BEST, CHECKPOINTS, CONFIG, list_checkpoints, load_run_settings

# A config.json key that announces dragoman.json, so that no request for it is sent for other Hub models.
SETTINGS_CONFIG_KEY = "has_dragoman_settings"
# A config.json key of a model that was trimmed, or trained from random weights.
SINGLE_PAIR_CONFIG_KEY = "dragoman_single_pair"
TOKENIZER_CONFIG = "tokenizer_config.json"


@dataclass(frozen=True)
class ModelFiles:
    name: str  # as given on the command line
    location: str  # a directory or a Hub id
    revision: str | None  # a Hub model's commit
    model_type: str
    languages: tuple[str, str] | None  # where the model has one pair
    prefix: str | None
    run_directory: Path | None
    directory: Path  # the location, or the Hub model's files downloaded so far
    flag: str = "--model"
    # The codes that a Marian tokenizer lists for each side. A group of languages, such as `mul`, has none.
    tokenizer_languages: tuple[list[str], list[str]] | None = None
    task_prefixes: dict[LanguagePair, str] = field(default_factory=dict)  # the original T5's
    is_for_training: bool = False  # Training may teach the model other languages.
    is_pretrained: bool = True  # Random weights have no languages.

    @property
    def label(self) -> str:
        """For messages, as in `--model google-t5/t5-small`."""
        return f"{self.flag} {self.name}"

    @property
    def default_languages(self) -> tuple[str | None, str | None]:
        """Each side's language, if the model has only one there."""
        sources, targets = self.tokenizer_languages or ([], [])
        return self.languages or (sources[0] if len(sources) == 1 else None, targets[0] if len(targets) == 1 else None)

    def compute_identity(self) -> list[object]:
        """Changes when the files do. A commit names a Hub model's, and any write changes a file's change time."""
        if self.revision:
            return [self.location, self.revision]
        file_stats = ((path.name, path.stat()) for path in sorted(self.directory.iterdir()) if path.is_file())
        return [
            self.location,
            *((name, status.st_size, status.st_ino, status.st_ctime_ns) for name, status in file_stats),
        ]

    def is_single_pair(self) -> bool:
        """Whether the model was trimmed or trained from random weights, which leaves its language tokens in place."""
        if self.read_json("config.json").get(SINGLE_PAIR_CONFIG_KEY):
            return True
        # Version 0.3.0 recorded this only in the run's config.yaml.
        parent = self.directory.parent
        run_directory = parent if self.directory.name == BEST else parent.parent if parent.name == CHECKPOINTS else None
        options = load_run_settings(run_directory)
        return bool(options.get("trim_vocab") or options.get("arch")) or not options.get("is_pretrained", True)

    def read_task_prefixes(self) -> dict[LanguagePair, str]:
        """The translation tasks in config.json. Unlike `task_prefixes`, they may be copied from another model."""
        return _parse_task_prefixes(self.read_json("config.json"))

    def read_saved_settings(self, *required_keys: str) -> dict[str, Any]:
        return read_model_settings(self.directory, *required_keys)

    def read_json(self, file_name: str) -> dict[str, Any]:
        return _read_json(self.directory / file_name)

    def download_files(self, *file_names: str) -> None:
        """Complete the cache with those of these files that a Hub model has, as far as the Hub can be reached."""
        for file_name in file_names:
            if self.revision:
                with suppress(UserError), wrap_load_errors(self.name):
                    download_optional_file(self.location, file_name, self.revision)

    def load[Loaded](self, from_pretrained: Callable[..., Loaded], **options: Any) -> Loaded:
        """Call a transformers loader. A commit never changes, so only missing files are requested."""
        # Left unset, it makes transformers prompt on stdin, where `translate` reads its input.
        options["trust_remote_code"] = False
        # transformers would download a second, converted copy of .bin weights in a background thread.
        os.environ.setdefault("DISABLE_SAFETENSORS_CONVERSION", "1")
        with wrap_load_errors(self.name, self.flag):
            try:
                return from_pretrained(str(self.directory), **options)
            except Exception:
                # Loaders report a file that is not downloaded yet as any of several errors.
                if self.revision is None:
                    raise
            return from_pretrained(self.location, revision=self.revision, **options)


def find_model(name: str, revision: str | None = None, flag: str = "--model") -> ModelFiles:
    path = Path(name).expanduser()
    if path.exists():
        directory, run_directory = _resolve_model_directory(path.resolve(), name, flag)
        location, commit = str(directory), None
    else:
        directory, run_directory = _fetch_snapshot_directory(name, revision, flag), None
        location, commit = name, directory.name
    config = _read_json(directory / "config.json")
    model_type = _get_model_type(config, f"{flag} {name}")
    settings = read_model_settings(directory)
    listed_codes = _read_tokenizer_languages(directory) if _has_tokenizer_languages(model_type) else None
    languages = (settings["source_lang"], settings["target_lang"]) if settings else None
    if languages is None and listed_codes and len(listed_codes[0]) == len(listed_codes[1]) == 1:
        languages = listed_codes[0][0], listed_codes[1][0]
    prefix, tasks = settings.get("prefix"), _parse_task_prefixes(config)
    if tasks and not get_model_family(model_type).lists_tasks(config):
        tasks = {}
    return ModelFiles(
        name, location, commit, model_type, languages, prefix, run_directory, directory, flag, listed_codes, tasks
    )


def _resolve_model_directory(path: Path, name: str, flag: str) -> tuple[Path, Path | None]:
    """Return the model directory, and the run directory if `path` is one."""
    if (path / "config.json").is_file():
        return path, None
    if (path / BEST / "config.json").is_file():
        return path / BEST, path
    if (path / CONFIG).is_file():
        raise UserError(f"The run {name} has no best/ model. {_get_recovery_hint(path, name, flag)}")
    if path.name == BEST and (path.parent / CONFIG).is_file():
        raise UserError(f"{flag} {name} has no config.json. {_get_recovery_hint(path.parent, path.parent, flag)}")
    raise UserError(
        f"{flag} {name} is not a model directory (with a config.json) or a run directory. Give one of those."
    )


def _get_recovery_hint(run_directory: Path, name: str | Path, flag: str) -> str:
    checkpoints = list_checkpoints(run_directory)
    if not checkpoints:
        return (
            "It has no checkpoint either: it only evaluated, or it stopped before saving one. "
            f"Train it from the start with --resume {name}, or give another {flag}."
        )
    if not (checkpoints[-1] / "config.json").is_file():  # A --lora checkpoint holds only adapters.
        return f"Rebuild it from the run's checkpoints with --resume {name}."
    latest = Path(name) / checkpoints[-1].relative_to(run_directory)
    return f"Give its latest checkpoint, {flag} {latest}, or rebuild best/ with --resume {name}."


def _fetch_snapshot_directory(name: str, revision: str | None, flag: str) -> Path:
    """The snapshot directory of a Hub model, which is named after its commit."""
    path = Path(name).expanduser()
    if path.name == BEST and (path.parent / CONFIG).is_file():
        raise UserError(f"{flag} {name} does not exist. {_get_recovery_hint(path.parent, path.parent, flag)}")
    if name.startswith((".", "/", "~")) or name.count("/") > 1:
        raise UserError(f"{flag} {name}: there is no such directory. Check the path.")
    with wrap_load_errors(name, flag):
        path = download_file(name, "config.json", revision)
        config, commit = _read_json(path), path.parent.name
        if config.get(SETTINGS_CONFIG_KEY):  # A model trained further elsewhere keeps only the key.
            download_optional_file(name, SETTINGS_FILE, commit)
        if _has_tokenizer_languages(config.get("model_type", "")):
            download_file(name, TOKENIZER_CONFIG, commit)
        return path.parent


def _get_model_type(config: dict[str, Any], argument: str) -> str:
    model_type = config.get("model_type", "unknown")
    reason = get_unsupported_reason(config)
    if reason is None:
        return model_type
    if config.get("auto_map"):
        raise UserError(f"Cannot load {argument}: {CUSTOM_CODE_HINT}")
    raise UserError(
        f"{argument} is of type {model_type}, which {reason}. "
        f"Choose a model of a family in docs/models.md, such as {DEFAULT_MODEL} or a Marian or NLLB model."
    )


def _has_tokenizer_languages(model_type: str) -> bool:
    """Without `get_model_family`, which imports transformers for an unknown type."""
    family = FAMILIES_BY_MODEL_TYPE.get(model_type)
    return family is not None and family.tokenizer_names_languages


def _read_tokenizer_languages(directory: Path) -> tuple[list[str], list[str]]:
    config = _read_json(directory / TOKENIZER_CONFIG)
    sources, targets = (parse_language_list(str(config.get(f"{side}_lang") or "")) for side in SIDES)
    return sources, targets


def _parse_task_prefixes(config: dict[str, Any]) -> dict[LanguagePair, str]:
    tasks = config.get("task_specific_params")
    if not isinstance(tasks, dict):
        return {}
    matches = (re.fullmatch(r"translation_(\w+)_to_(\w+)", task) for task in tasks)
    return {LanguagePair(*match.groups()): tasks[match[0]].get("prefix", "") for match in matches if match}


def _read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes()) if path.is_file() else {}
    except ValueError as error:
        raise UserError(f"{path} is not valid JSON ({error}). Restore the file, or give another --model.") from error
    if not isinstance(content, dict):
        raise UserError(f"{path} must hold a JSON object. Restore the file, or give another --model.")
    return content
