"""Encoding detection for a sample of bytes."""

__lazy_modules__ = ["chardet"]

import re

import chardet

# In order of precedence: chardet gives equal confidence to code pages that differ only in symbols or rare letters.
SINGLE_BYTE_ENCODINGS = (
    *("cp1252", "iso8859-15", "cp1250", "cp1251", *(f"cp{number}" for number in range(1253, 1259)), "cp874"),
    *(f"iso8859-{number}" for number in (2, 5, 7, 6, 8, 13, 4, 3, 16)),
    *("koi8-r", "koi8-u", "kz1048", "mac-roman", "mac-latin2", "mac-cyrillic", "mac-greek"),
    *(f"cp{number}" for number in (850, 852, 866, 437, 737, 775, 857)),
)
_ENCODINGS = (
    *SINGLE_BYTE_ENCODINGS,
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"),
    *("cp932", "cp949", "gb18030", "big5hkscs", "euc_jis_2004"),
)
_MIN_RELATIVE_CONFIDENCE = 0.95
# What the wrong code page makes of a letter or the euro sign: a C1 control, ¤, or a symbol in a word, as in "c½ur".
_MOJIBAKE = re.compile(r"[\x80-\x9f¤]|[ˇ¦¬±¶¸¼½¾](?<=[^\W\d_].)|[ˇ¦¬±¶¸](?=[^\W\d_])")
# chardet scores letter bigrams, so an isolated symbol, as in "5 €", "20 °C" or "Acme®", is no evidence.
_NON_ASCII_BIGRAM = re.compile(
    rb"(?!\xb0[CF]\b|\xb5[a-z]\b)[\x80-\xff][A-Za-z\x80-\xff]|[A-Za-z](?![\x99\xae])[\x80-\xff]|\0"
)


def detect_encoding(sample: bytes, max_bytes: int) -> str | None:
    """None for binary data. If `sample` is longer than `max_bytes`, it may end in an incomplete character."""
    if _is_mostly_utf8(sample):
        return "utf-8"
    results = chardet.detect_all(
        sample, ignore_threshold=True, max_bytes=max_bytes, include_encodings=_ENCODINGS, compat_names=False
    )
    min_confidence = _MIN_RELATIVE_CONFIDENCE * results[0]["confidence"] if _NON_ASCII_BIGRAM.search(sample) else 0
    candidates = {result["encoding"] for result in results if result["confidence"] >= min_confidence}
    return min(
        (encoding for encoding in _ENCODINGS if encoding in candidates),
        key=lambda encoding: len(_MOJIBAKE.findall(sample.decode(encoding, "ignore"))),
        default=None,
    )


def _is_mostly_utf8(sample: bytes) -> bool:
    """chardet assigns a legacy encoding to UTF-8 with one invalid byte, which would garble every other line."""
    text = sample.decode(errors="replace")
    invalid_count = text.count("\ufffd") - sample.count("\ufffd".encode())
    return len(text) - len(text.encode("ascii", "ignore")) > 3 * invalid_count
