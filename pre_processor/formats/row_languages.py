"""Reverses or skips the rows of a table according to its language columns."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

from dragoman.pre_processor.formats.base import Languages, Pair, ReadOptions, SkipCallback
from dragoman.pre_processor.formats.labels import choose_sides
from dragoman.pre_processor.formats.language_columns import parse_row_labels
from dragoman.utils.errors import UserError
from dragoman.utils.languages import compute_tag_distance

OTHER_LANGUAGES = "in other languages"


class RowFilter(NamedTuple):
    languages: Languages
    orient_pair: Callable[[Pair, Sequence[str], SkipCallback], Pair | None]
    """Takes the cells of the language columns. Returns the pair in the corpus's direction, or None if it is skipped."""


def build_row_filter(
    kinds: Sequence[str], sample: Sequence[Sequence[str]], is_reversed: bool, options: ReadOptions, name: str
) -> RowFilter:
    """`sample` holds the language cells of the first rows. `is_reversed` is set if flags swap the text columns."""

    def parse_cells(cells: Sequence[str]) -> Languages:
        first, second = parse_row_labels(dict(zip(kinds, map(str.strip, cells), strict=True)), options)
        return (second, first) if is_reversed else (first, second)

    is_side_known = "either" not in kinds
    source, target = _choose_languages(list(dict.fromkeys(map(parse_cells, sample))), is_side_known, options, name)

    @lru_cache(maxsize=4096)
    def get_direction(cells: tuple[str, ...]) -> int:
        """1 for a row in the corpus's direction, -1 for a reversed one, and 0 for other languages."""
        labels = parse_cells(cells)
        if sum(map(bool, labels)) < sum(bool(cell.strip()) for cell in cells):
            return 0
        if not any(labels):
            return 1
        if not is_side_known:
            expected = [tag for tag in (source, target) if tag]
            return int(
                not expected
                or any(compute_tag_distance(tag, label or "") is not None for tag in expected for label in labels)
            )
        forward, backward = _measure_distance(labels, (source, target)), _measure_distance(labels, (target, source))
        if all(labels) and backward is not None and (forward is None or backward < forward):
            return -1
        return int(forward is not None)

    def orient_pair(pair: Pair, cells: Sequence[str], skip: SkipCallback) -> Pair | None:
        direction = get_direction(tuple(cells))
        if not direction:
            skip(OTHER_LANGUAGES, pair)
            return None
        return pair if direction == 1 else pair._replace(source=pair.target, target=pair.source)

    return RowFilter((source, target) if is_side_known else (None, None), orient_pair)


def _choose_languages(
    row_labels: Sequence[Languages], is_side_known: bool, options: ReadOptions, name: str
) -> Languages:
    if all(options.languages):
        return options.languages
    labels: list[str | None] = []
    for label in (label for pair in row_labels for label in pair if label):
        if not any(compute_tag_distance(label, known or "") is not None for known in labels):
            labels.append(label)
    known_sides = [side for side in (0, 1) if any(pair[side] for pair in row_labels)]
    if len(known_sides) == 1:
        if len(labels) > 1 and not options.languages[known_sides[0]]:
            raise UserError(
                f"{name} has rows in {', '.join(map(str, labels))}. "
                "Choose two languages with --source_lang and --target_lang."
            )
        if len(labels) > 1 or not is_side_known:
            return options.languages
        labels.insert(1 - known_sides[0], None)
    elif len(labels) == 1:
        labels = list(next(filter(any, row_labels)))
    source_index, target_index = choose_sides(labels, options, name)
    return options.source_lang or labels[source_index], options.target_lang or labels[target_index]


def _measure_distance(labels: Languages, expected: Languages) -> int | None:
    """None for a mismatch. A side that is unknown in either argument matches."""
    distances = [
        compute_tag_distance(tag, label) if tag and label else 0 for label, tag in zip(labels, expected, strict=True)
    ]
    return None if None in distances else sum(filter(None, distances))
