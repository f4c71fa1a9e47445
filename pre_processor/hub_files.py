"""Reads a Hub model's files through the Hub cache, and explains why a model cannot be loaded."""

__lazy_modules__ = ["huggingface_hub", "huggingface_hub.errors"]

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import huggingface_hub
from huggingface_hub import errors

from dragoman.utils.config.schema import DEFAULT_MODEL
from dragoman.utils.errors import UserError

CUSTOM_CODE_HINT = (
    "it needs its own Python code (`auto_map` in its configuration), which Dragoman never runs. "
    "Choose a model that transformers supports natively."
)


def download_file(name: str, file_name: str, revision: str | None) -> Path:
    """Return the cached file, unless `revision` is a branch or tag, which may have moved."""
    cached = huggingface_hub.try_to_load_from_cache(name, file_name, revision=revision)
    if isinstance(cached, str) and revision in (None, Path(cached).parent.name):
        return Path(cached)
    return Path(huggingface_hub.hf_hub_download(name, file_name, revision=revision))


def download_optional_file(name: str, file_name: str, commit: str) -> None:
    """Send no request if the cache has the file, or has recorded that the commit lacks it."""
    if huggingface_hub.try_to_load_from_cache(name, file_name, revision=commit) is None:
        with suppress(errors.RemoteEntryNotFoundError):
            huggingface_hub.hf_hub_download(name, file_name, revision=commit)


@contextmanager
def wrap_load_errors(name: str, flag: str = "--model") -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        raise UserError(f"Cannot load {flag} {name}: {_get_error_hint(error, name)}") from error


def _get_error_hint(error: BaseException, name: str) -> str:
    hints: dict[type | tuple[type, ...], str] = {
        errors.GatedRepoError: (
            f"it is gated. Accept its terms at https://huggingface.co/{name}, then run `hf auth login` or set HF_TOKEN."
        ),
        errors.RevisionNotFoundError: "it has no such branch, tag or commit. Check --revision.",
        (errors.RepositoryNotFoundError, errors.HFValidationError): (
            f"it is neither a directory nor a model on the Hub. Check the spelling (ids look like {DEFAULT_MODEL}); "
            "for a private model, run `hf auth login`."
        ),
        (errors.LocalEntryNotFoundError, errors.OfflineModeIsEnabled): (
            "it is not downloaded, and the Hub cannot be reached or refuses it. Check the name, the connection and "
            "HF_HUB_OFFLINE, or copy the model here and give its directory."
        ),
        errors.EntryNotFoundError: "it lacks a file that a transformers model has. Choose another model.",
    }
    cause: BaseException | None = error
    while cause is not None:  # transformers wraps the Hub's errors in its own
        for error_type, hint in hints.items():
            if isinstance(cause, error_type):
                return hint
        cause = cause.__cause__
    if "trust_remote_code" in str(error):
        return CUSTOM_CODE_HINT
    reason = str(error).strip().partition("\n")[0].rstrip(".")
    return f"{reason}. Check that its files are complete and the network is up, or give another model."
