"""JSON and JSON Lines. Numbers are kept as text, so that 1.50 stays 1.50."""

import json
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from typing import Any

import ijson

from dragoman.pre_processor.formats.base import Corpus, ReadOptions
from dragoman.pre_processor.formats.json_structure import (
    MAX_NESTING_DEPTH,
    MAX_RECORD_LISTS,
    check_structure,
    find_record_lists,
)
from dragoman.pre_processor.formats.labels import find_table_languages
from dragoman.pre_processor.formats.records import Record, open_records
from dragoman.pre_processor.formats.table import Row, open_table
from dragoman.pre_processor.formats.text import InputFile
from dragoman.utils.errors import UserError


def open_json(file: InputFile, options: ReadOptions) -> list[Corpus]:
    """Either extension may hold either layout: tools often write JSON Lines to .json files."""
    head = next(file.read_blocks(), "").lstrip()
    if _is_json_lines(head, file.suffix):
        return [_open_list(file, partial(_read_line_records, file), options)]
    if head.startswith("["):
        return [_open_list(file, partial(_read_records, file, "item"), options)]
    corpora, errors = {}, []
    prefixes = find_record_lists(file)
    if len(prefixes) > MAX_RECORD_LISTS:
        raise _build_several_lists_error(file, prefixes[:MAX_RECORD_LISTS])
    # With no list under a key, the top-level objects are the records.
    for prefix in prefixes or [""]:
        try:
            corpora[prefix] = _open_list(file, partial(_read_records, file, prefix), options)
        except UserError as error:
            errors.append(error)
    if len(corpora) > 1:
        raise _build_several_lists_error(file, list(corpora))
    if not corpora:
        raise errors[0]
    return list(corpora.values())


def _open_list(file: InputFile, read_records: Callable[[], Iterator[Record]], options: ReadOptions) -> Corpus:
    if isinstance(next(read_records(), (0, None))[1], list):
        return open_table(file, lambda: map(_convert_to_row, read_records()), options, file.name, "lists")
    return open_records(file.name, [file], read_records, options, find_table_languages(file.path, options))


def _is_json_lines(head: str, suffix: str) -> bool:
    first, _, rest = (part.strip() for part in head.partition("\n"))
    if first.endswith(("}", "]")) and rest.startswith(first[0]):
        return True
    return not head or (suffix != ".json" and first != "{" and not first.startswith("["))


def _build_several_lists_error(file: InputFile, prefixes: list[str]) -> UserError:
    keys = ", ".join(prefix.removesuffix(".item") for prefix in prefixes)
    return UserError(f"{file.name} has several lists of records, under the keys {keys}. Save each to its own file.")


def _read_line_records(file: InputFile) -> Iterator[Record]:
    decode = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=lambda _: None, strict=False).decode
    for line_number, line in enumerate(file.iter_lines(), 1):
        if len(line) > 2 * MAX_NESTING_DEPTH and line.count("[") + line.count("{") > MAX_NESTING_DEPTH:
            next(check_structure([line], f"{file.name}, line {line_number}"))
        if line.strip():
            try:
                yield line_number, decode(line)
            except json.JSONDecodeError as error:
                raise UserError(f"{file.name}, line {line_number}: not valid JSON ({error.msg}). Correct it.") from None


def _read_records(file: InputFile, prefix: str) -> Iterator[Record]:
    records = ijson.sendable_list()
    parser = ijson.items_coro(records, prefix, multiple_values=True)
    record_count, record_depth = 0, len(prefix.split(".")) if prefix else 0
    try:
        for block in chain(check_structure(file.read_blocks(), file.name, record_depth), [None]):
            parser.close() if block is None else parser.send(block)
            yield from enumerate(records, record_count + 1)
            record_count += len(records)
            records.clear()
    except (ijson.JSONError, UnicodeDecodeError) as error:
        problem = str(error).partition("\n")[0]
        raise UserError(
            f"{file.name}, record {record_count + len(records) + 1}: not valid JSON ({problem}). Correct it."
        ) from None


def _convert_to_row(record: tuple[int, Any]) -> Row:
    line, values = record
    return line, ["" if value is None else str(value) for value in (values if isinstance(values, list) else [values])]
