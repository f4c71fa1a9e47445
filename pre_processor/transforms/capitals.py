"""Decode the accented capitals that a pretrained vocabulary lacks. t5-small writes <unk>nderung for Änderung.

The model generates the capital before the word stem that determines it, so after vocabulary repair it may still write
`<unk>` or the wrong capital. The stem is the stronger evidence.
"""

import re
from collections.abc import Sequence
from functools import cached_property

from dragoman.pre_processor.tokenization.tokenizer import PairTokenizer
from dragoman.pre_processor.transforms.characters import is_in_vocabulary
from dragoman.utils.languages import parse_language

# For T5's target languages: each accented capital, and how the few word stems that start with it continue.
_CONTINUATIONS = {
    "de": {
        "Ö": r"l(?!ter(?!m)|test|tlich|pler)|f(?:f[en]|en|ter)|k[ou]|st(?:er|l|r)|rt|d(?:e(?!rc)|[iln])|sen?\b"
        r"|PNV|VP|BB",
        "Ä": r"nd|hn|hren?\b|rz|lt(?:er(?!m)|est|lich)|u[ßs]|r(?:a\b|g[el]|m)|g[yä]|t[hnz]|qu|mt|pf|ng|c[kh]|xt|on"
        r"|bt|ffc|lpler|derc|st(?:h|en?\b|ch)",
    },
    "fr": {"À": r" \w", "Ê": "t[er]", "Î": "l[eo]", "Ç": r"a\b", "Â": "[gmn][eé]", "Œ": "u[fv]|il"},
    "ro": {"Î": r"[nm]|[iț]i?\b", "Ș": r"i\b|[tc]|e[fd]|a[sp]|an[st]", "Ț": r"[aă]r|in|i-"},
}
_SINGLE_LETTER_WORDS = "À"
_COMPARED_STEM_LENGTH = 3  # A name from the source may be inflected in the translation.


def get_accented_capitals(language: str) -> dict[str, str]:
    """Map each accented capital of `language` to the pattern of its continuations."""
    return _CONTINUATIONS.get(parse_language(language) or "", {})


class CapitalRecoveringDecoder:
    def __init__(self, pair_tokenizer: PairTokenizer) -> None:
        self._pair_tokenizer = pair_tokenizer
        self._continuations = get_accented_capitals(pair_tokenizer.target_lang)

    def decode(self, rows: Sequence[list[int]], sources: Sequence[str] = ()) -> list[str]:
        """`sources` has the source text of each row. A spelling that occurs there overrides the stem patterns."""
        texts = self._pair_tokenizer.decode(rows)
        if not self._continuations:
            return texts
        for index, (ids, source) in enumerate(zip(rows, sources or [""] * len(rows), strict=True)):
            if self._unknown_id in ids and self._recoverable_capitals:
                texts[index] = self._recover_unknown_tokens(ids, source)
            if any(capital in texts[index] for capital in self._continuations) and self._added_capitals:
                texts[index] = self._correct_added_capitals(texts[index], source)
        return texts

    @cached_property
    def _added_capitals(self) -> str:
        """The capitals that are a token but part of no other token, which is how vocabulary repair adds them."""
        ids = self._pair_tokenizer.ids["target"]
        characters = "".join(ids)
        return "".join(capital for capital in self._continuations if capital in ids and characters.count(capital) == 1)

    @cached_property
    def _recoverable_capitals(self) -> list[str]:
        return [
            capital
            for capital in self._continuations
            if capital in self._added_capitals or not is_in_vocabulary(self._pair_tokenizer, "target", capital)
        ]

    @cached_property
    def _unknown_id(self) -> int | None:
        return self._pair_tokenizer.ids["target"].get(self._pair_tokenizer.settings.special_tokens["unk"] or "")

    def _find_matching_capitals(self, continuation: str, source: str) -> list[str]:
        stem = re.split(r"\W", continuation[:_COMPARED_STEM_LENGTH])[0]
        capitals = self._recoverable_capitals
        return [capital for capital in capitals if stem and capital + stem in source] or [
            capital for capital in capitals if re.match(self._continuations[capital], continuation)
        ]

    def _recover_unknown_tokens(self, ids: list[int], source: str) -> str:
        # Decoding drops the unknown token, so an ordinary letter marks its position.
        marker_id = self._pair_tokenizer.ids["target"].get("x")
        recovered_ids, capitals = list(ids), {}
        for index in [index for index, token_id in enumerate(ids) if marker_id and token_id == self._unknown_id]:
            marked_ids = [*recovered_ids[:index], marker_id or ids[index], *recovered_ids[index + 1 :]]
            prefix, text = self._pair_tokenizer.decode([marked_ids[: index + 1], marked_ids])
            if not prefix[-2:-1].isalnum() and (matches := self._find_matching_capitals(text[len(prefix) :], source)):
                recovered_ids, capitals[len(prefix) - 1] = marked_ids, matches[0]
        (text,) = self._pair_tokenizer.decode([recovered_ids])
        return "".join(capitals.get(index, character) for index, character in enumerate(text))

    def _correct_added_capitals(self, text: str, source: str) -> str:
        """Replace a capital that contradicts its stem, and delete one that can be no part of a word."""

        def correct_run(match: re.Match[str]) -> str:
            run, space = match.groups()
            previous, continuation = text[match.start() - 1 : match.start()], text[match.end(1) :]
            if not previous.isalnum() and (matches := self._find_matching_capitals(continuation, source)):
                return (run if run in matches else matches[0]) + space
            is_in_word = previous.isupper() or (not previous.isalpha() and continuation[:1].isalnum())
            if run in source or (len(run) == 1 and (is_in_word or run in _SINGLE_LETTER_WORDS)):
                return match[0]
            return space if previous.strip() else ""

        return re.sub(f"([{self._added_capitals}]+)( ?)", correct_run, text).strip()
