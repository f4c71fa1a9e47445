"""Hashes of the sources that a model was trained and validated on, in its own run and in all ancestor runs."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self
from zipfile import BadZipFile

import numpy as np
from xxhash import xxh3_128_hexdigest

from dragoman.pre_processor.corpus.near_duplicates import hash_sentences, match_hashes
from dragoman.utils.errors import UserError
from dragoman.utils.languages import parse_language

HISTORY_FILE = "source_hashes.npz"
# The history of `--model` when the run started. A resume must not depend on that model's directory.
INITIAL_HISTORY_FILE = "initial_source_hashes.npz"

_NO_HASHES = np.empty(0, dtype=np.uint64)


@dataclass(frozen=True)
class SourceHistory:
    """Sorted `hash_sentence` values for each role and language pair.

    The roles are `trained`, `validated` and `unverified`. The last holds the validation sources of a 0.3.0 run whose
    training data is no longer available. The key `unknown` marks a Dragoman model that has no stored hashes.
    """

    arrays: dict[str, np.ndarray] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return any(map(len, self.arrays.values()))

    def get_hashes(self, role: str, languages: tuple[str, str]) -> np.ndarray:
        return self.arrays.get(_format_key(role, languages), _NO_HASHES)

    def add_hashes(self, role: str, languages: tuple[str, str], hashes: np.ndarray) -> "SourceHistory":
        merged = np.union1d(self.get_hashes(role, languages), hashes)
        return SourceHistory(self.arrays | {_format_key(role, languages): merged})

    def count_trained(self, sources: Iterable[str], languages: tuple[str, str]) -> int:
        """How many of `sources` were trained on, near-duplicates included."""
        return int(match_hashes(hash_sentences(sources), self.get_hashes("trained", languages)).sum())

    def is_overlap_unknown(self, sources: Iterable[str], languages: tuple[str, str]) -> bool:
        """Whether a Dragoman run may have trained on some of `sources` without recording their hashes."""
        if len(unverified_hashes := self.get_hashes("unverified", languages)):
            return not match_hashes(hash_sentences(sources), unverified_hashes).all()
        return "unknown" in self.arrays and not len(self.get_hashes("trained", languages))

    def compute_digests(self) -> dict[str, str]:
        return {key: xxh3_128_hexdigest(hashes.tobytes()) for key, hashes in sorted(self.arrays.items())}

    def save(self, path: Path) -> None:
        np.savez(path, allow_pickle=False, **self.arrays)

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            with path.open("rb") as file:
                return cls(dict(np.lib.npyio.NpzFile(file)))
        except (OSError, ValueError, BadZipFile) as error:
            raise UserError(f"Cannot read {path}: {error}. Restore the file from a copy of the run.") from error


UNKNOWN_HISTORY = SourceHistory({"unknown": _NO_HASHES})


def _format_key(role: str, languages: tuple[str, str]) -> str:
    return ".".join([role, *(parse_language(code) or code for code in languages)])
