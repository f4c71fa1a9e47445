"""Writes flags.md from the declarations in utils/config/schema.py. Run it with `make flags`."""

from dataclasses import fields
from pathlib import Path

import main as _main  # noqa: F401 (registers the checkout as the dragoman package)
from dragoman.utils.config.introspection import (
    Option,
    format_default,
    format_help,
    format_modes,
    get_flag_names,
    get_metavar,
    get_option_shape,
)
from dragoman.utils.config.schema import MODES, OPTION_GROUPS
from dragoman.utils.config.validation import MAX_OPTION_VALUE

PAGE = Path(__file__).with_name("flags.md")
_INTRODUCTION = f"""\
<!-- Generated from utils/config/schema.py by `make flags`. -->
# Flags

`python main.py [MODE] [flags]`, or `dragoman [MODE] [flags]` once installed. Flags can also be given in a
[config file](training.md#config-files). Where the Default column is empty, the flag is off or its description says
what happens without it. A number with no stated limit may be at most {MAX_OPTION_VALUE:,}.

A flag on the command line is an error outside the modes in its Modes column, and where it would have no effect, such
as `--teacher_beams` without a teacher. A config file may hold the keys of several modes. `--no-train` is `evaluate`.

| Mode | Description |
|---|---|"""


def format_flag_reference() -> str:
    lines = [_INTRODUCTION, *(_format_row(f"`{mode}`", summary) for mode, summary in MODES.items())]
    for group in OPTION_GROUPS:
        lines += [
            "",
            f"## {group.__doc__}",
            "",
            _format_row("Flag", "Default", "Modes", "Description"),
            "|---|---|---|---|",
        ]
        lines += [
            _format_row(
                _format_usage(option),
                format_default(option) or "",
                format_modes(option.name),
                _format_description(option),
            )
            for option in fields(group)
        ]
    return "\n".join(lines) + "\n"


def _format_usage(option: Option) -> str:
    value_type, depth = get_option_shape(option)
    if value_type is bool:
        return f"`--{option.name}`, `--no-{option.name}`"
    value = "NAME" if "choices" in option.metadata else get_metavar(option)
    return ", ".join(f"`{flag} {value}{' ...' if depth else ''}`" for flag in get_flag_names(option))


def _format_description(option: Option) -> str:
    choices = ", ".join(f"`{choice}`" for choice in option.metadata.get("choices", ()))
    return format_help(option) + (f". One of {choices}" if choices else "")


def _format_row(*cells: str) -> str:
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


if __name__ == "__main__":
    PAGE.write_text(format_flag_reference(), encoding="utf-8")
