"""Unicode normalization and character properties."""

import unicodedata


def normalize_nfc(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def get_script(letter: str) -> str:
    """The first word of the letter's Unicode name, such as LATIN or CJK."""
    return unicodedata.name(letter, "").partition(" ")[0]
