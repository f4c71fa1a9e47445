"""The input and output types of every reader."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import xxhash

from dragoman.pre_processor.formats.text import InputFile

_MAX_SKIPPED_ENTRIES = 10_000
_LINE_BREAK = re.compile(r"[\r\n]+")

Languages = tuple[str | None, str | None]


class Pair(NamedTuple):
    source: str
    target: str
    file: str
    line: int

    def replace_side(self, is_source: bool, text: str) -> "Pair":
        return self._replace(source=text) if is_source else self._replace(target=text)


SkipCallback = Callable[[str, Pair], None]


@dataclass(frozen=True)
class ReadOptions:
    """The options that readers take. A value of `None` is inferred from the file."""

    source_lang: str | None = None
    target_lang: str | None = None
    source_column: str | None = None
    target_column: str | None = None
    encoding: str | None = None

    @property
    def languages(self) -> Languages:
        return self.source_lang, self.target_lang

    def fill_languages_from(self, corpora: Sequence["Corpus"]) -> "ReadOptions":
        """Takes each unset language from the first corpus that labels it, so that later corpora use the same."""
        source, target = self.languages
        for corpus in corpora:
            source, target = source or corpus.languages[0], target or corpus.languages[1]
        return replace(self, source_lang=source, target_lang=target)


@dataclass
class Corpus:
    """Pairs that stream from their files on each iteration. Those with an empty side are included."""

    name: str
    files: Sequence[InputFile]
    read: Callable[[SkipCallback], Iterator[Pair]]
    layout: str
    """Describes the location of the two sides. It is shown to the user and is part of the fingerprint."""
    languages: Languages = (None, None)
    """The data's own labels for the two sides."""
    skipped: Counter[str] = field(default_factory=Counter)
    skipped_entries: list[tuple[str, Pair]] = field(default_factory=list)
    """Up to `_MAX_SKIPPED_ENTRIES` skipped entries, each with its reason."""

    @property
    def notes(self) -> list[str]:
        encodings = dict.fromkeys(file.encoding_used for file in self.files if file.encoding_used)
        return [f"encoding {' and '.join(encodings)}", self.layout] if encodings else [self.layout]

    def __iter__(self) -> Iterator[Pair]:
        self.skipped, self.skipped_entries = Counter(), []
        return self.read(self._record_skipped)

    def compute_fingerprint(self) -> str:
        digest = xxhash.xxh3_128(self.layout.encode())
        for file in self.files:
            digest.update(f"\0{file.encoding} {file.get_stored_size()}\0".encode())
            with file.open_stored() as stream:
                while block := stream.read(1 << 20):
                    digest.update(block)
        return digest.hexdigest()

    def _record_skipped(self, reason: str, entry: Pair) -> None:
        self.skipped[reason] += 1
        if len(self.skipped_entries) < _MAX_SKIPPED_ENTRIES:
            self.skipped_entries.append((reason, entry))


def join_lines(text: str) -> str:
    """A cell or segment, stripped, with a space for each line break."""
    if "\n" not in text:
        return text.strip()
    return " ".join(filter(None, map(str.strip, _LINE_BREAK.split(text))))
