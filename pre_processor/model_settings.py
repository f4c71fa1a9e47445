"""The schema and validation of dragoman.json, which a saved model holds beside its tokenizer files."""

import json
from dataclasses import MISSING, asdict, dataclass, field, fields
from pathlib import Path
from types import UnionType
from typing import Any, Self, get_args, get_origin

from dragoman.utils.errors import UserError
from dragoman.utils.languages import SIDES

SETTINGS_FILE = "dragoman.json"
SPECIAL_TOKEN_ROLES = ("bos", "eos", "pad", "unk")
RESTORE_HINT = "Restore the file from a checkpoint or a copy of the model, or train or export the model again."


@dataclass(frozen=True)
class TokenizerSettings:
    """The fields are the keys of dragoman.json."""

    model_type: str
    source_lang: str
    target_lang: str
    prefix: str
    frames: dict[str, list[list[str]]]  # for each side, the tokens before and after the text
    special_tokens: dict[str, str | None]  # by role
    added_tokens: dict[str, int]  # the ids that a SentencePiece tokenizer keeps outside vocab.json
    spare_rows: int  # M2M100's embedding rows beyond its tokens
    files: list[str]
    suffix: str = ""  # the part of a prompt that follows the source text
    decoding: dict[str, Any] = field(default_factory=dict)  # the decoding options of the model's reported scores

    @classmethod
    def load(cls, directory: Path) -> Self:
        return cls(**_read_settings(directory / SETTINGS_FILE, REQUIRED_KEYS))

    def save(self, directory: Path) -> None:
        (directory / SETTINGS_FILE).write_text(json.dumps(asdict(self), indent=2) + "\n")


REQUIRED_KEYS = tuple(key.name for key in fields(TokenizerSettings) if key.default is key.default_factory is MISSING)
_KEY_TYPES: dict[str, Any] = {key.name: key.type for key in fields(TokenizerSettings)}


def read_model_settings(directory: Path, *required_keys: str) -> dict[str, Any]:
    """Return the validated content of dragoman.json, or {} for a model that Dragoman did not save."""
    path = directory / SETTINGS_FILE
    return _read_settings(path, ("source_lang", "target_lang", *required_keys)) if path.is_file() else {}


def _read_settings(path: Path, required_keys: tuple[str, ...]) -> dict[str, Any]:
    try:
        settings = json.loads(path.read_bytes())
        _validate_settings(settings, required_keys)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. {RESTORE_HINT}") from None
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is invalid: {error}. {RESTORE_HINT}") from None
    return settings


def _validate_settings(settings: Any, required_keys: tuple[str, ...]) -> None:
    if not isinstance(settings, dict):
        raise ValueError("it is not a JSON object")
    for key, value in settings.items():
        if (annotation := _KEY_TYPES.get(key)) is None:
            raise ValueError(f"key {key!r} is unknown to this version of Dragoman")
        if not _matches_type(value, annotation):
            expected = annotation.__name__ if isinstance(annotation, type) else annotation
            raise ValueError(f"key {key!r} must be of type {expected}, not {value!r:.80}")
    if missing_keys := [key for key in required_keys if key not in settings]:
        raise ValueError(f"key {missing_keys[0]!r} is missing")
    if "frames" in settings and any(len(settings["frames"].get(side, ())) != 2 for side in SIDES):
        raise ValueError("key 'frames' must hold two lists of tokens for each of 'source' and 'target'")
    if missing_roles := {*SPECIAL_TOKEN_ROLES} - {*settings.get("special_tokens", SPECIAL_TOKEN_ROLES)}:
        raise ValueError(f"key {min(missing_roles)!r} is missing from 'special_tokens'")
    if "files" in settings and not (settings["files"] and all(Path(name).name == name for name in settings["files"])):
        raise ValueError(f"key 'files' must list file names in the same directory, not {settings['files']!r:.80}")


def _matches_type(value: Any, annotation: Any) -> bool:
    """Check a JSON value. Importing pydantic for this would slow the start of every `translate`."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is None or isinstance(annotation, UnionType):
        return annotation is Any or isinstance(value, annotation)
    if not isinstance(value, origin):
        return False
    return all(_matches_type(item, arguments[-1]) for item in (value.values() if origin is dict else value))
