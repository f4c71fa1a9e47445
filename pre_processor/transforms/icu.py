"""Parse the plural and select arguments of an ICU message, whose branches are messages themselves."""

import re
from typing import NamedTuple

_HEADER = re.compile(r"\{\s*[\w.-]+\s*,\s*(plural|selectordinal|select)\s*,(?:\s*offset:\s*\d+)?")
_SELECTOR = re.compile(r"\s*=?[\w.-]+\s*\{")
_END = re.compile(r"\s*\}")
_BRACE = re.compile(r"'[{}]'|[{}]")


class IcuArgument(NamedTuple):
    start: int
    end: int
    branches: list[tuple[int, int]]  # the start and end of each, without its braces
    is_plural: bool  # if so, # in a branch is the number


def find_icu_arguments(message: str) -> list[IcuArgument]:
    """Return the outermost well-formed arguments."""
    headers = list(_HEADER.finditer(message))
    closing_indices = _match_braces(message) if headers else {}
    arguments: list[IcuArgument] = []
    for header in headers:
        if arguments and header.start() < arguments[-1].end:
            continue
        branches, index = [], header.end()
        while (selector := _SELECTOR.match(message, index)) and selector.end() - 1 in closing_indices:
            branches.append((selector.end(), closing_indices[selector.end() - 1]))
            index = branches[-1][1] + 1
        if branches and (end := _END.match(message, index)):
            arguments.append(IcuArgument(header.start(), end.end(), branches, header[1] != "select"))
    return arguments


def _match_braces(message: str) -> dict[int, int]:
    """Map the index of each opening brace to that of its closing brace."""
    closing_indices, stack = {}, []
    for brace in _BRACE.finditer(message):
        if brace[0] == "{":
            stack.append(brace.start())
        elif brace[0] == "}" and stack:
            closing_indices[stack.pop()] = brace.start()
    return closing_indices
