"""Aligned text: one file for each side, one sentence a line."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache, partial
from itertools import count, repeat

from langcodes import Language

from dragoman.pre_processor.formats.base import Corpus, Languages, Pair, ReadOptions, SkipCallback
from dragoman.pre_processor.formats.labels import (
    apply_direction,
    choose_sides,
    find_language_in_parts,
    find_pair_in_directory,
    is_ambiguous_label,
    parse_label_language,
    parse_pair_from_name,
)
from dragoman.pre_processor.formats.streams import strip_compression_suffix
from dragoman.pre_processor.formats.text import InputFile
from dragoman.pre_processor.formats.wmt import is_sgml, is_source_set, read_sgml_pairs
from dragoman.utils.errors import UserError
from dragoman.utils.languages import normalize_tag

_SIDE_NAMES = {"src": 0, "source": 0, "tgt": 1, "trg": 1, "target": 1}


def open_aligned(groups: Sequence[Sequence[InputFile]], options: ReadOptions) -> list[Corpus]:
    """Pairs single-column files. Each group holds the matches of one path or glob."""
    corpora: list[Corpus] = []
    for first, second in _pair_files(groups, options):
        is_from_one_glob = any(first in group and second in group for group in groups)
        corpora.append(_open_pair(first, second, options.fill_languages_from(corpora), is_from_one_glob))
    return corpora


def _open_pair(first: InputFile, second: InputFile, options: ReadOptions, is_from_one_glob: bool) -> Corpus:
    if is_source_set(second) and not is_source_set(first):
        first, second = second, first
    files = [first, second]
    labels = _find_side_labels(first, second, options)
    if any(labels):
        if is_from_one_glob and not is_source_set(first):
            options = apply_direction(options, labels, parse_pair_from_name(first.path, options))
        sides = choose_sides(labels, options, f"{first.name} with {second.name}")
        source, target = (files[side] for side in sides)
        languages = labels[sides[0]], labels[sides[1]]
    else:
        source, target = files[::-1] if [_find_side_index(file) for file in files] == [1, 0] else files
        languages = parse_pair_from_name(source.path, options)
        has_side_names = [_find_side_index(source), _find_side_index(target)] == [0, 1]
        if not any(languages) and (has_side_names or not all(options.languages)):
            languages = find_pair_in_directory(source.path, options)
        if any(languages):
            sides = choose_sides(languages, options, source.name)
            if has_side_names and sides == (1, 0):
                source, target = target, source
            languages = languages[sides[0]], languages[sides[1]]
    name = f"{source.name} + {target.name}"
    if is_sgml(source) or is_sgml(target):
        return Corpus(name, [source, target], partial(read_sgml_pairs, source, target), "WMT segments", languages)
    # Checked before the first pair, because a caller may stop before the end.
    check_counts = cache(lambda: _check_line_counts(source, target))

    def read_pairs(_: SkipCallback) -> Iterator[Pair]:
        check_counts()
        rows = zip(
            map(str.strip, source.iter_lines()), map(str.strip, target.iter_lines()), repeat(source.name), count(1)
        )
        return map(Pair._make, rows)

    return Corpus(name, [source, target], read_pairs, "aligned lines", languages)


def _check_line_counts(source: InputFile, target: InputFile) -> None:
    (source_count, source_text_count), (target_count, target_text_count) = _count_lines(source), _count_lines(target)
    if max(source_text_count, target_text_count) > min(source_count, target_count):
        raise UserError(
            f"{source.name} has {source_count} lines and {target.name} has {target_count}. "
            "Aligned files need the same number: find the missing line."
        )


def _count_lines(file: InputFile) -> tuple[int, int]:
    """The line count, and the number of the last line with text: trailing blank lines do not affect alignment."""
    line_count = last_text_line = 0
    for line_count, line in enumerate(file.iter_lines(), 1):
        if line and not line.isspace():
            last_text_line = line_count
    return line_count, last_text_line


def _find_side_labels(first: InputFile, second: InputFile, options: ReadOptions) -> Languages:
    shared_label = first.suffix == second.suffix and parse_label_language(first.suffix[1:], options)
    if shared_label and not is_ambiguous_label(shared_label, options):
        return shared_label, shared_label
    # A part common to both paths, such as the de-en of train.de-en.en, labels neither side.
    labels = [
        find_language_in_parts(_find_distinct_parts(*files), options) for files in ((first, second), (second, first))
    ]
    if labels[0] == labels[1] or not any(label and not is_ambiguous_label(label, options) for label in labels):
        return _find_ambiguous_codes(first, second)
    if not all(options.languages):
        # Beside train.en, the extension of train.ceb is a language code, even a rare one.
        labels = [label or file.suffix[1:] for label, file in zip(labels, (first, second), strict=True)]
    return normalize_tag(labels[0] or ""), normalize_tag(labels[1] or "")


def _find_ambiguous_codes(first: InputFile, second: InputFile) -> Languages:
    """Codes that are also words, or of rare languages, count if they are the only difference between the paths."""
    own_parts = [_find_distinct_parts(first, second), _find_distinct_parts(second, first)]
    codes = [
        parts[0]
        for parts, file in zip(own_parts, (first, second), strict=True)
        if len(parts) == 1 and (len(parts[0]) == 2 or parts[0] == file.suffix[1:])
    ]
    if len(codes) == 2 and all(
        normalize_tag(code) == code and Language.get(code).speaking_population() for code in codes
    ):
        return codes[0], codes[1]
    return None, None


def _split_path(file: InputFile) -> list[str]:
    return re.split(r"[/.]", strip_compression_suffix(file.name))


def _find_distinct_parts(file: InputFile, other: InputFile) -> list[str]:
    parts, others = _split_path(file), _split_path(other)
    while parts and others and parts[0] == others[0]:
        parts, others = parts[1:], others[1:]
    while parts and others and parts[-1] == others[-1]:
        parts, others = parts[:-1], others[:-1]
    return parts


def _find_side_index(file: InputFile) -> int | None:
    words = re.findall("[a-z]+", file.path.name.lower())
    return next((_SIDE_NAMES[word] for word in reversed(words) if word in _SIDE_NAMES), None)


def _pair_files(groups: Sequence[Sequence[InputFile]], options: ReadOptions) -> list[tuple[InputFile, InputFile]]:
    files = [file for group in groups for file in group]
    if len(files) == 2:
        return [(files[0], files[1])]
    files_by_stem = defaultdict(list)
    for file in files:
        files_by_stem[_remove_side_from_name(file, options)].append(file)
    if (
        len(groups) == 2
        and len(groups[0]) == len(groups[1])
        and all(len(group) == 1 for group in files_by_stem.values())
    ):
        return _pair_sorted_files(*groups)
    return [_choose_two_files(group, options) for group in files_by_stem.values()]


def _remove_side_from_name(file: InputFile, options: ReadOptions) -> tuple[str, ...]:
    parts = [re.sub(r"-(src|ref)$", "", part) if file.suffix == ".sgm" else part for part in _split_path(file)]
    for index in reversed(range(len(parts))):
        side = parts[index] if parts[index] in _SIDE_NAMES else find_language_in_parts([parts[index]], options)
        if side:
            before, _, after = parts[index].rpartition(side)
            return *parts[:index], before + after, *parts[index + 1 :]
    return tuple(parts)


def _pair_sorted_files(firsts: Sequence[InputFile], seconds: Sequence[InputFile]) -> list[tuple[InputFile, InputFile]]:
    """Two globs pair in sorted order, provided that the names of each pair differ in the same way."""
    pairs = list(zip(firsts, seconds, strict=True))
    differences = [{*re.findall(r"[^\W_]+", a.name)} ^ {*re.findall(r"[^\W_]+", b.name)} for a, b in pairs]
    for (first, second), difference in zip(pairs, differences, strict=True):
        if difference != differences[0]:
            raise UserError(f"{first.name} and {second.name} do not look like two sides of one text. Name each pair.")
    return pairs


def _choose_two_files(files: Sequence[InputFile], options: ReadOptions) -> tuple[InputFile, InputFile]:
    if len(files) == 1:
        raise UserError(
            f"{files[0].name} has one column of text, and no file holds its other side. Give two aligned files, "
            "such as train.en train.de, or one table: tab-separated, or with commas in a file named .csv."
        )
    if len(files) == 2:
        return files[0], files[1]
    # Beside train.src and train.trg, the Tatoeba Challenge has train.id, which holds no text.
    named_sides = [file for file in files if file.suffix[1:] in _SIDE_NAMES]
    if len(named_sides) == 2:
        return named_sides[0], named_sides[1]
    labels = [normalize_tag(find_language_in_parts(_split_path(file), options) or "") for file in files]
    source, target = choose_sides(labels, options, ", ".join(file.name for file in files))
    return files[source], files[target]
