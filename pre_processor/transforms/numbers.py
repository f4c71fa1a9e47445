"""Check that a translation has the digits and signs of its source, allowing for localized formats."""

import re
from collections.abc import Sequence

from dragoman.pre_processor.transforms.spans import Span

NUMBER = re.compile(r"\d{1,3}(?:[ \u00a0\u202f'’]\d{3}){1,6}(?:[.,]\d+)?(?![.,]?\d)|\d+(?:[.,]\d+)*")
# A dash directly after a word or a number is a hyphen or a range.
SIGNED_NUMBER = re.compile(rf"""(?:(?<![^\s(\[=:"“„‘/~≈<>])[-−–][$€£¥]?)?(?:{NUMBER.pattern})""")
_NEGATIVE_NUMBER = re.compile(rf"(?<!\d)[-−–－]\s?[$€£¥]?({NUMBER.pattern})")
_MINUS_WORD = re.compile(r"\b(?:minus|moins|menos|meno|negativ|минус|below zero|unter null)|零下|マイナス", re.I)
_SIGN_CHARACTERS = "-−–$€£¥"
_SEPARATOR = re.compile(r"(\D)")
_DIGITS = re.compile(r"\d+")
_MYRIAD_UNIT = re.compile(r"\d\s?[十百千万萬亿億兆천만억조]")
_MAX_SPELLED_OUT = 12


def find_changed_numbers(numbers: Sequence[Span], source: str, translation: str) -> list[Span]:
    """Return the `numbers` of `source` whose digits or minus sign `translation` lacks."""
    actual = {_get_digits(number): number for number in NUMBER.findall(translation)}
    groups = {_get_digits(group) for group in _DIGITS.findall(translation)}
    has_new_numbers = bool(groups - {_get_digits(group) for group in _DIGITS.findall(source)})

    def is_preserved(number: str) -> bool:
        digits = _get_digits(number)
        if is_negative(number):
            has_sign = _MINUS_WORD.search(translation) or digits in map(
                _get_digits, _NEGATIVE_NUMBER.findall(translation)
            )
            return bool(has_sign) and is_preserved(number.lstrip(_SIGN_CHARACTERS))
        if len(number) > 2 and number.isdecimal() and number.startswith("0"):  # a code, not a quantity
            return number in translation
        if digits in actual and _has_same_value(number, actual[digits]):
            return True
        if _MYRIAD_UNIT.search(translation):  # 25,000 is 2.5万 or 2万5000
            return digits.rstrip("0") in _get_digits(translation)
        if number.isdecimal() and digits in groups:
            return True
        if " " in number:  # adjacent numbers
            return all(map(is_preserved, number.split(" ")))
        if len(number) == 4 and number[2:] in groups and re.search(rf"{number}['’]?(?:s|er)", source):
            return True  # the 1990s as the 90s
        if number.isdecimal() and len(digits) <= 2 and int(digits) <= _MAX_SPELLED_OUT and not has_new_numbers:
            return True  # a number word or a month name
        return _is_converted_time(number, source, groups)

    return [span for span in numbers if not is_preserved(span.text)]


def is_negative(number: str) -> bool:
    return number[0] in _SIGN_CHARACTERS


def _get_digits(number: str) -> str:
    """Return the digits in ASCII, without leading zeros."""
    return "".join(str(int(digit)) for digit in number if digit.isdecimal()).lstrip("0") or "0"


def _has_same_value(expected: str, actual: str) -> bool:
    """For equal digits: whether the decimal mark is at the same position. 1,234.5 is 1.234,5 but not 1.234.5."""
    return expected == actual or _count_decimals(expected) == _count_decimals(actual)


def _count_decimals(number: str) -> int | None:
    """Return the digits after the decimal mark, 0 for 3 (which may be a group), or None for no decimal format."""
    parts = _SEPARATOR.split(number)
    if len(parts) == 1 or len(parts[-1]) == 3:
        return 0
    return None if parts[-2] in parts[1:-2] else len(parts[-1])


def _is_converted_time(number: str, source: str, groups: set[str]) -> bool:
    """Whether `number` is part of a time, such as 5 pm or 17:00, whose hour `groups` has in either format."""
    hour = _SEPARATOR.split(number)[0]
    if len(hour) > 2 or int(hour) > 24:
        return False
    if hour == "00":
        return True
    time = rf"(?<!\d){hour}(?:[.:]\d\d|(?:\s?(?:-|–|to|and)\s?[\d.:]+)?\s?(?:[ap]\.?m\b|h|o.clock|uhr))"
    return bool(re.search(time, source, re.IGNORECASE)) and any(
        str((int(hour) + step) % 24) in groups for step in (0, 12)
    )
