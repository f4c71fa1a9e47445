"""Sentence hashes that are equal for near-duplicates, such as `Title`, `_Title` and `title...`.

Case, spacing, Unicode normalization, accelerator marks and sentence punctuation are ignored. Letters, combining marks,
digits and symbols are significant. Run directories store these hashes, so a change here needs a migration.
"""

import re
import unicodedata
from collections.abc import Iterable
from functools import cache

import numpy as np
import regex
from xxhash import xxh3_64_intdigest

_IGNORED_CHARACTER = (
    r"[\p{Terminal_Punctuation}\p{Quotation_Mark}\p{Pd}\p{Ps}\p{Pe}\p{Default_Ignorable_Code_Point}¿¡_~&]"
)
# Each pattern is matched at the position after an ignored character, and makes that character significant.
_SIGNIFICANT_CONTEXTS = (
    r"(?<=[-–.,:])\d",  # -5, 1.5, 1:30
    r"(?<=\w')\w",  # we'll
    r"(?<=&)\W",  # not an accelerator
    r"(?<=!)=",
)
# Navigation arrows and required-field markers around a label: <None>, << Back, Next →, Name *
_LEADING_MARKERS, _TRAILING_MARKERS = "<←◀*", ">→▶*"
_OUTER_MARKERS = re.compile(rf"^[{_LEADING_MARKERS}]++(?=[^\W\d])|(?<=[^\W\d])[{_TRAILING_MARKERS}]++$")


def hash_sentence(text: str) -> int:
    folded = unicodedata.normalize("NFKC", text).casefold().replace("’", "'").replace("&&", "&")
    # A text that consists of punctuation is compared by its punctuation.
    key = "".join(_compile_ignored_pattern().sub("", folded).split()) or "".join(folded.split())
    if key[:1] in _LEADING_MARKERS or key[-1] in _TRAILING_MARKERS:
        key = _OUTER_MARKERS.sub("", key)
    return xxh3_64_intdigest(key.encode())


def hash_sentences(texts: Iterable[str]) -> np.ndarray:
    return np.fromiter(map(hash_sentence, texts), dtype=np.uint64)


def match_hashes(hashes: np.ndarray, known_hashes: np.ndarray) -> np.ndarray:
    """The same result as `np.isin`, which would also sort `hashes`."""
    if not len(known_hashes):
        return np.zeros(len(hashes), dtype=bool)
    known_hashes = np.sort(known_hashes)
    return known_hashes.take(np.searchsorted(known_hashes, hashes), mode="clip") == hashes


@cache
def _compile_ignored_pattern() -> re.Pattern[str]:
    # `re` has no Unicode properties, but it scans for a leading character class several times faster than `regex`.
    characters = "".join(regex.findall(_IGNORED_CHARACTER, "".join(map(chr, range(0x10000)))))
    appended_accelerator = r"(?<=\()[_~&]\w\)"  # 保存(_S)
    return re.compile(f"[{re.escape(characters)}](?:{appended_accelerator}|(?!{'|'.join(_SIGNIFICANT_CONTEXTS)}))")
