"""Reads the declarations in `schema`: each option's type, flag names and default."""

import difflib
from collections.abc import Iterable
from dataclasses import Field, fields
from typing import Any, get_args, get_origin

from dragoman.utils.config.schema import MODES, OPTION_GROUPS, Config

Option = Field[Any]


def get_all_options() -> dict[str, Option]:
    return {option.name: option for group in OPTION_GROUPS for option in fields(group)}


def get_default(name: str) -> Any:
    return getattr(Config, name, None)


def get_modes(name: str) -> tuple[str, ...]:
    """Return the modes that read the option `name`."""
    group = next(group for group in OPTION_GROUPS if name in group.__dataclass_fields__)
    return group.__dataclass_fields__[name].metadata.get("modes", group.default_modes)


def format_modes(name: str) -> str:
    modes = get_modes(name)
    return "all" if len(modes) == len(MODES) else ", ".join(modes)


def format_help(option: Option) -> str:
    """Return the help text, followed by the upper bound where the option declares one."""
    maximum = option.metadata.get("maximum")
    return option.metadata["help"] + (f"; at most {maximum:,}" if maximum else "")


def get_option_shape(option: Option) -> tuple[type, int]:
    """Return the scalar type of `option` and its list nesting depth."""
    value_type: Any = option.type
    depth = 0
    while arguments := get_args(value_type):
        depth += get_origin(value_type) is tuple
        value_type = arguments[0]
    return value_type, depth


def get_flag_names(option: Option) -> list[str]:
    return [*filter(None, [option.metadata.get("short")]), f"--{option.name}"]


def get_metavar(option: Option) -> str:
    if choices := option.metadata.get("choices"):
        return "{" + ",".join(choices) + "}"
    return option.metadata.get("metavar", "N" if get_option_shape(option)[0] is int else "X")


def format_default(option: Option) -> str | None:
    """Return the default in command-line syntax, or None if the help text explains it."""
    if option.default is None or option.default == ():
        return None
    if isinstance(option.default, bool):
        return "on" if option.default else "off"
    return " ".join(map(str, option.default)) if isinstance(option.default, tuple) else str(option.default)


def format_suggestion(name: str, known_names: Iterable[str]) -> str:
    return "".join(f" Did you mean {match}?" for match in difflib.get_close_matches(name, list(known_names), n=1))


def convert_to_tuples(value: Any) -> Any:
    return tuple(map(convert_to_tuples, value)) if isinstance(value, list | tuple) else value
