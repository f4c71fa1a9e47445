"""The regular expressions of `--placeholder_pattern`."""

import re
from functools import cache

from dragoman.utils.errors import UserError

_EMPTY_MATCH_PROBES = ("", "Ab 1, c_d.")


@cache
def compile_placeholder_patterns(patterns: tuple[str, ...]) -> tuple[re.Pattern[str], ...]:
    """Compile the values of --placeholder_pattern. Raise UserError for an invalid one."""
    compiled = []
    for pattern in patterns:
        try:
            compiled.append(re.compile(pattern))
        except (re.error, OverflowError, RecursionError) as error:
            raise UserError(
                f"--placeholder_pattern '{pattern}' is not a valid regular expression: {error}. "
                "Escape literal brackets and other special characters with a backslash."
            ) from None
        if any(not match[0] for probe in _EMPTY_MATCH_PROBES for match in compiled[-1].finditer(probe)):
            raise UserError(
                f"--placeholder_pattern '{pattern}' matches the empty string. "
                "Make it match at least one character, for example with + instead of *."
            )
    return tuple(compiled)
