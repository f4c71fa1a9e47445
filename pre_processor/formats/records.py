"""Converts records with named fields to pairs, for JSON, Parquet and Hub datasets."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any

from dragoman.pre_processor.formats.base import Corpus, Languages, Pair, ReadOptions, SkipCallback, join_lines
from dragoman.pre_processor.formats.columns import choose_columns, choose_labelled_columns
from dragoman.pre_processor.formats.labels import apply_direction
from dragoman.pre_processor.formats.memory import ALTERNATIVE
from dragoman.pre_processor.formats.table import SAMPLE_SIZE, check_column_count
from dragoman.pre_processor.formats.text import MAX_LINE_LENGTH, InputFile, check_length
from dragoman.utils.errors import UserError

_MAX_SAMPLE_TEXT_LENGTH = 200

Record = tuple[int, Any]
"""A line or record number, and its value."""


def open_records(
    name: str,
    files: Sequence[InputFile],
    read_records: Callable[[], Iterator[Record]],
    options: ReadOptions,
    name_languages: Languages,
) -> Corpus:
    sample: list[dict[str, str]] = []
    has_translation_column = False
    for line, record in islice(read_records(), SAMPLE_SIZE):
        fields = _flatten_fields(record, name, line)
        check_column_count(len(fields), name)
        if not sample:
            has_translation_column = isinstance(record.get("translation"), dict)
        # The records themselves may be large.
        sample.append({key: _get_string(fields, key)[:_MAX_SAMPLE_TEXT_LENGTH] for key in fields})
    keys = list(dict.fromkeys(key for fields in sorted(sample, key=len, reverse=True) for key in fields))
    if not keys:
        raise UserError(f"{name} is empty. Give a file with one pair in each record.")
    check_column_count(len(keys), name)
    rows = [[fields.get(key, "") for key in keys] for fields in sample]
    columns, language_indices, row_filter = choose_labelled_columns(keys, rows, options, name, name_languages)
    # The datasets library sorts the languages of a translation column.
    is_sorted = keys[columns.source] < keys[columns.target] and has_translation_column
    if is_sorted and not row_filter:
        columns = choose_columns(
            keys, rows, apply_direction(options, columns.languages, name_languages), name, name_languages
        )
    source_key, target_key = keys[columns.source], keys[columns.target]

    def read_pairs(skip: SkipCallback) -> Iterator[Pair]:
        for line, record in read_records():
            fields = _flatten_fields(record, name, line)
            pair = Pair(
                _get_text(fields, source_key, name, line), _get_text(fields, target_key, name, line), name, line
            )
            if row_filter is None:
                yield pair
            elif oriented := row_filter.orient_pair(
                pair, [_get_string(fields, keys[index]) for index in language_indices], skip
            ):
                yield oriented
            if isinstance(fields, _ListedFields):
                for key, text in fields.alternatives:
                    if key in (source_key, target_key):
                        skip(ALTERNATIVE, pair.replace_side(key == source_key, _get_text({key: text}, key, name, line)))

    return Corpus(name, files, read_pairs, columns.layout, columns.languages)


class _ListedFields(dict[str, Any]):
    """From the parallel lists of a TranslationVariableLanguages feature, which may repeat a language."""

    def __init__(self, languages: list[Any], texts: list[Any]) -> None:
        self.alternatives: list[tuple[str, Any]] = []
        for language, text in zip(map(str, languages), texts, strict=False):
            if self.get(language):
                self.alternatives.append((language, text))
            else:
                self[language] = text


def _flatten_fields(record: Any, name: str, line: int) -> dict[str, Any]:
    """The record's fields, with those under `translation` moved to the top level."""
    if not isinstance(record, dict):
        raise UserError(f'{name}, record {line}: expected an object such as {{"en": "Hello", "de": "Hallo"}}.')
    nested = record.get("translation", record.get("translations"))
    if not isinstance(nested, dict):
        return record
    if isinstance(nested.get("language"), list) and isinstance(nested.get("translation"), list):
        fields: dict[str, Any] = _ListedFields(nested["language"], nested["translation"])
    elif len(record) == 1:
        return nested
    else:
        fields = dict(nested)
    for key, value in record.items():
        if value is not nested:
            fields.setdefault(key, value)
    return fields


def _get_string(fields: dict[str, Any], key: str) -> str:
    return value if isinstance(value := fields.get(key), str) else ""


def _get_text(fields: dict[str, Any], key: str, name: str, line: int) -> str:
    value = fields.get(key)
    # Nearly every value: printable text has no line break and no surrogate.
    if type(value) is str and len(value) <= MAX_LINE_LENGTH and value.isprintable():
        return value.strip()
    if isinstance(value, dict | list | bytes):
        raise UserError(f"{name}, record {line}: {key} is not a text. Give one text for each side.")
    text = "" if value is None else str(value)
    check_length(text, name, line)
    try:
        text.encode()
    except UnicodeEncodeError:
        raise UserError(
            f"{name}, record {line}: {key} holds half of a \\u surrogate pair. Correct or remove it."
        ) from None
    return join_lines(text)
