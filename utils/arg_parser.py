"""The command line, built from the declarations in `config.schema`."""

import argparse
from collections.abc import Sequence
from dataclasses import fields
from typing import Any, NoReturn

from dragoman.utils.config.introspection import (
    Option,
    format_default,
    format_help,
    format_modes,
    format_suggestion,
    get_all_options,
    get_flag_names,
    get_metavar,
    get_option_shape,
)
from dragoman.utils.config.resolution import resolve_config
from dragoman.utils.config.schema import MODES, OPTION_GROUPS, Config
from dragoman.utils.errors import UserError

_DESCRIPTION = "Train a translation model from a parallel corpus. With no flags, it trains on a bundled example."


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message[0].upper()}{message[1:]}. See --help.")


def create_parser() -> argparse.ArgumentParser:
    """Flags that are not given are left out of the result, so that they do not override a config file."""
    parser = _Parser(
        usage="%(prog)s [MODE] [flags]",
        description="\n".join(
            [_DESCRIPTION, "", "Modes:", *(f"  {mode:11}{summary}" for mode, summary in MODES.items())]
        ),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        argument_default=argparse.SUPPRESS,
        allow_abbrev=False,
    )
    parser.add_argument("mode", nargs="?", default="train", help=argparse.SUPPRESS)
    for group in OPTION_GROUPS:
        section = parser.add_argument_group(group.__doc__)
        for option in fields(group):
            section.add_argument(*get_flag_names(option), **_build_argument_spec(option))
    return parser


def parse_config(argv: Sequence[str] | None = None) -> Config:
    parsed, unknown_arguments = create_parser().parse_known_args(argv)
    flags = vars(parsed)
    mode = flags.pop("mode")
    _check_unknown_arguments(mode, unknown_arguments)
    return resolve_config(flags, mode)


def _build_argument_spec(option: Option) -> dict[str, Any]:
    value_type, depth = get_option_shape(option)
    default, choices = format_default(option), option.metadata.get("choices")
    text = format_help(option) + (f" (default: {default})" if default and option.default is not False else "")
    spec: dict[str, Any] = {"help": f"{text} [modes: {format_modes(option.name)}]".replace("%", "%%")}
    if value_type is bool:
        return spec | {"action": argparse.BooleanOptionalAction}
    spec |= {"type": str.lower if choices else value_type, "metavar": get_metavar(option)}
    if depth:
        spec |= {"nargs": "+", "action": "append" if depth == 2 else "extend"}
    return spec


def _check_unknown_arguments(mode: str, unknown_arguments: list[str]) -> None:
    argument = unknown_arguments[0] if unknown_arguments else mode
    if argument.lower() in ("true", "false"):
        raise UserError(f"A switch takes no value such as {argument}. Give it alone, as in --clean or --no-clean.")
    if unknown_arguments:
        options = get_all_options().values()
        known_flags = [flag for option in options for flag in get_flag_names(option)]
        known_flags += [f"--no-{option.name}" for option in options if option.type is bool]
        suggestion = format_suggestion(argument.partition("=")[0], known_flags)
        raise UserError(f"Unknown argument {argument}.{suggestion} See --help.")
