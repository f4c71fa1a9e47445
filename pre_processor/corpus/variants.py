"""Augments a teacher's input: training sentences with their rarest words replaced by other rare words.

A student matches its teacher on frequent words, but not on those that are rare in the corpus or absent. Variants
put such words into in-domain sentences. They need not be meaningful, since the teacher supplies their translations.
"""

import random
from collections import Counter
from collections.abc import Callable, Iterable, Iterator

import regex

from dragoman.pre_processor.corpus.common_words import load_common_words
from dragoman.utils.errors import UserError

# Between spaces, so that no placeholder, tag or address is touched.
_WORD = regex.compile(r"(?<!\S)[\p{L}\p{M}]{3,}(?=[.,;:!?]*(?!\S))")
_MAX_COMMON_WORDS = 20_000
_FREQUENT_WORD_COUNT = 20
_WORDS_PER_SUBSTITUTION = 5
_CANDIDATE_COUNT = 8
_SUFFIX_LENGTHS = (1, 2, 3)


def generate_variants(
    read_lines: Callable[[], Iterable[tuple[int, str]]], language: str, count: int, seed: int
) -> Iterator[tuple[int, str]]:
    """Yield `count` variants of each line that has a replaceable word. A larger `count` only appends variants."""
    word_counts, line_count = Counter[str](), 0
    for _, line in read_lines():
        word_counts.update(map(str.lower, _WORD.findall(line)))
        line_count += 1
    if word_counts.total() < line_count / 2:
        raise UserError(
            "--teacher_variants replaces words between spaces, and most sources have none. Remove the flag."
        )
    common_words = filter(_WORD.fullmatch, load_common_words(language)[:_MAX_COMMON_WORDS])
    rare_words = [word for word in (*word_counts, *common_words) if word_counts[word] < _FREQUENT_WORD_COUNT]
    generator = random.Random(seed)
    for _ in range(count if rare_words else 0):
        for line_number, line in read_lines():
            if (variant := _substitute_words(line, word_counts, rare_words, generator)) != line:
                yield line_number, variant


def _substitute_words(line: str, word_counts: Counter[str], rare_words: list[str], generator: random.Random) -> str:
    matches_by_rarity = sorted(
        _WORD.finditer(line), key=lambda match: word_counts[match[0].lower()] * generator.uniform(1, 4)
    )
    selected_offsets = {
        match.start() for match in matches_by_rarity[: max(1, len(line.split()) // _WORDS_PER_SUBSTITUTION)]
    }

    def substitute_word(match: regex.Match[str]) -> str:
        if match.start() not in selected_offsets:
            return match[0]
        # Words with the same suffix tend to have the same part of speech.
        suffixes = [match[0].lower()[-length:] for length in _SUFFIX_LENGTHS]
        word = max(
            generator.choices(rare_words, k=_CANDIDATE_COUNT), key=lambda word: sum(map(word.endswith, suffixes))
        )
        return word.capitalize() if match[0][0].isupper() else word

    return _WORD.sub(substitute_word, line)
