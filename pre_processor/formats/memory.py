"""Converts translation memories to pairs: selects two languages, and skips unfinished translations."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

from dragoman.pre_processor.formats.base import Corpus, Pair, ReadOptions, SkipCallback, join_lines
from dragoman.pre_processor.formats.labels import choose_sides
from dragoman.pre_processor.formats.text import InputFile, check_length
from dragoman.utils.errors import UserError
from dragoman.utils.languages import compute_tag_distance, normalize_tag

_LABEL_SAMPLE_SIZE = 1000

UNTRANSLATED = "untranslated"
FUZZY = "fuzzy"
ALTERNATIVE = "alternative translation"


class Unit(NamedTuple):
    line: int
    texts: dict[str, str]
    """By language label, the source first. A side that the file does not label has a key that is no language."""
    skip_reason: str | None = None
    alternatives: Sequence[tuple[str, str]] = ()
    """Further texts under a label that `texts` already has."""


def create_bilingual_unit(
    line: int, labels: Sequence[str | None], texts: Sequence[str], skip_reason: str | None = None
) -> Unit:
    source_label, target_label = labels[0] or "source", labels[1] or "target"
    if target_label == source_label:
        target_label = "target"
    return Unit(line, {source_label: texts[0], target_label: texts[1]}, skip_reason)


def open_memory(
    file: InputFile, read_units: Callable[[], Iterator[Unit]], options: ReadOptions, kind: str
) -> list[Corpus]:
    labels = _merge_label_variants(_collect_labels(read_units(), options), options)
    if len(labels) < 2:
        raise UserError(f"{file.name} has no entries in two languages. Give a memory that holds translations.")
    source, target = (
        labels[side] for side in choose_sides([normalize_tag(label) for label in labels], options, file.name)
    )

    @cache
    def find_side_keys(available: tuple[str, ...]) -> tuple[str, str]:
        return _find_closest_label(source, target, available), _find_closest_label(target, source, available)

    def read_pairs(skip: SkipCallback) -> Iterator[Pair]:
        for line, texts, skip_reason, alternatives in read_units():
            source_key, target_key = find_side_keys(tuple(texts))
            pair = Pair(join_lines(texts.get(source_key, "")), join_lines(texts.get(target_key, "")), file.name, line)
            check_length(max(pair.source, pair.target, key=len), file.name, line)
            if pair.source and pair.target and not skip_reason:
                yield pair
            elif pair.source or pair.target:
                skip(skip_reason or UNTRANSLATED, pair)
            for label, text in alternatives:
                if label in (source_key, target_key):
                    skip(ALTERNATIVE, pair.replace_side(label == source_key, join_lines(text)))

    return [
        Corpus(
            file.name,
            [file],
            read_pairs,
            f"{kind}, {source} to {target}",
            (normalize_tag(source), normalize_tag(target)),
        )
    ]


def _collect_labels(units: Iterable[Unit], options: ReadOptions) -> list[str]:
    """The labels of the first units, and of later ones for as long as a language is missing."""
    labels: dict[str, None] = {}
    is_complete = False
    for unit_count, unit in enumerate(units, 1):
        if not labels.keys() >= unit.texts.keys():
            labels.update(dict.fromkeys(unit.texts))
            has_requested = all(
                any(_matches_language(label, requested) for label in labels)
                for requested in options.languages
                if requested
            )
            is_complete = len(labels) > 1 and (has_requested or not all(map(normalize_tag, labels)))
        if is_complete and unit_count >= _LABEL_SAMPLE_SIZE:
            break
    return list(labels)


def _merge_label_variants(labels: list[str], options: ReadOptions) -> list[str]:
    """One label for each language, as merged memories mix de, DE and de-DE. Requested variants are kept."""
    requested_labels = {_find_closest_label(requested, "", labels) for requested in options.languages if requested}
    distinct: list[str] = []
    for label in labels:
        if label in requested_labels or not any(
            _matches_language(label, other) for other in (*distinct, *requested_labels)
        ):
            distinct.append(label)
    return distinct if len(distinct) > 1 else labels


def _find_closest_label(requested: str, other_side: str, available: Sequence[str]) -> str:
    if requested in available:
        return requested
    matches = [label for label in available if label != other_side and _matches_language(label, requested)]
    return min(matches, key=lambda label: compute_tag_distance(requested, label) or 0, default="")


def _matches_language(label: str, requested: str) -> bool:
    return compute_tag_distance(requested, label) is not None
