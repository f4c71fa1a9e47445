"""Converts Python keyword arguments to the types that the schema declares."""

import os
from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

from dragoman.utils.config.introspection import Option, format_suggestion, get_all_options, get_option_shape
from dragoman.utils.errors import UserError

_ACCEPTED_TYPES: dict[type, Any] = {bool: bool, int: Integral, float: Real, str: str}
_TYPE_NAMES = {bool: "True or False", int: "an integer", float: "a number", str: "a string or a path"}
_COLUMN_OPTIONS = ("source_column", "target_column")


def convert_keywords(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Return the typed values of `keywords`. A value of None counts as not given."""
    options = get_all_options()
    short_names = {option.metadata["short"][1:]: name for name, option in options.items() if "short" in option.metadata}
    converted = {}
    for name, value in keywords.items():
        if name not in options:
            suggestion = format_suggestion(short_names.get(name, name), options)
            raise UserError(f"Unknown option {name}.{suggestion} The options have the names of the flags in --help.")
        if value is not None:
            converted[name] = _convert_value(options[name], value, get_option_shape(options[name])[1])
    return converted


def _convert_value(option: Option, value: Any, depth: int) -> Any:
    if not depth:
        return _convert_scalar(option, value)
    items = value if isinstance(value, list | tuple) else [value]
    if depth == 2 and items and not any(isinstance(item, list | tuple) for item in items):
        items = [items]  # A flat list is one occurrence of a repeatable flag.
    return tuple(_convert_value(option, item, depth - 1) for item in items)


def _convert_scalar(option: Option, value: Any) -> Any:
    value_type = get_option_shape(option)[0]
    if isinstance(value, os.PathLike):
        value = os.fsdecode(value)
    elif option.name in _COLUMN_OPTIONS and type(value) is int:
        value = str(value)
    if not isinstance(value, _ACCEPTED_TYPES[value_type]) or isinstance(value, bool) != (value_type is bool):
        raise UserError(f"{option.name} takes {_TYPE_NAMES[value_type]}, not {value!r:.80} ({type(value).__name__}).")
    if value_type is str:
        return value.lower() if "choices" in option.metadata else value
    try:
        return value_type(value)
    except OverflowError:
        raise UserError(f"{option.name} must be a finite number.") from None
