"""Adds the characters that the training text needs, and subwords where a language is poorly covered.

Every new piece holds a character that the tokenizer lacked. So no new piece can match a text that was covered, and
such a text is split exactly as before. As a result, a Czech word with no Czech letter keeps its English pieces.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain

from dragoman.pre_processor.tokenization.backends import SentencePieceBackend
from dragoman.pre_processor.tokenization.editing import (
    VocabularyExtension,
    add_pieces,
    align_sentencepiece_models,
    is_editable,
)
from dragoman.pre_processor.tokenization.language_tokens import find_language_tokens
from dragoman.pre_processor.tokenization.normalization import (
    RESERVED_CHARACTERS,
    SEPARATORS,
    count_non_nfc_clusters,
    make_probe,
    normalize_cluster,
    repair_normalization,
)
from dragoman.pre_processor.tokenization.subwords import learn_subwords
from dragoman.pre_processor.tokenization.tokenizer import PairTokenizer, Tokenizer
from dragoman.utils.languages import SIDES
from dragoman.utils.unicode import normalize_nfc

# On t5-small, 0.03% of the letters in English-German news are missing, and 6% in English-Czech captions.
_MAX_MISSING_LETTER_RATIO = 0.001
_MIN_SUBWORD_COUNT = 20  # a rarer subword would barely be trained
_MAX_SUBWORDS = 8000
_MAX_TRAINING_CHARACTERS = 400_000


def find_missing_characters(pair_tokenizer: PairTokenizer, counts: Mapping[str, int]) -> dict[str, int]:
    """The characters that the model cannot encode, or cannot decode unchanged, by descending count."""
    return {character: counts[character] for character in _list_missing_characters(pair_tokenizer.tokenizer, counts)}


def repair_vocabulary(
    pair_tokenizer: PairTokenizer,
    character_counts: Mapping[str, int],
    sample: Sequence[str],
    batches: Iterable[Iterable[Sequence[str]]] | None = None,
) -> PairTokenizer:
    """Return a tokenizer under which the corpus survives encoding and decoding, or `pair_tokenizer` if it already does.

    `character_counts` and `batches` (sources and targets) cover the whole corpus. Subwords are learned from `sample`,
    which holds texts of both sides and is the default for `batches`.
    """
    if not is_editable(pair_tokenizer.tokenizer):
        return pair_tokenizer
    cluster_counts = count_non_nfc_clusters([[sample]] if batches is None else batches)
    has_language_tokens = bool(
        find_language_tokens(pair_tokenizer.family, chain(*pair_tokenizer.template.frames["target"]))
    )
    tokenizer = repair_normalization(
        pair_tokenizer.tokenizer, {*character_counts, *cluster_counts}, has_language_tokens
    )
    counts = _count_normalized_characters(tokenizer, character_counts, cluster_counts)
    if _needs_alignment(tokenizer, counts, sample):
        tokenizer = replace(tokenizer, files=align_sentencepiece_models(tokenizer.files, counts))
    extension = _build_extension(tokenizer, counts, sample)
    if extension.characters or extension.merges:
        files = add_pieces(tokenizer, extension)
    elif tokenizer is pair_tokenizer.tokenizer:
        return pair_tokenizer
    else:
        files = tokenizer.files
    return pair_tokenizer.replace_tokenizer(tokenizer.reload_files(files))


def _build_extension(tokenizer: Tokenizer, counts: Mapping[str, int], sample: Sequence[str]) -> VocabularyExtension:
    extension = VocabularyExtension(_list_missing_characters(tokenizer, counts))
    letters = [character for character in counts if _is_letter(character)]
    # Each of Marian's sides has its own pieces. A letter that one of them covers needs no subwords.
    new_letters = set.intersection(
        *(
            _find_lost_characters(tokenizer, side, letters) | _find_byte_encoded_letters(tokenizer, side, letters)
            for side in SIDES
        )
    )
    if sum(map(counts.__getitem__, new_letters)) <= _MAX_MISSING_LETTER_RATIO * sum(map(counts.__getitem__, letters)):
        return extension
    if extension.characters:
        tokenizer = tokenizer.reload_files(add_pieces(tokenizer, extension))
    return _learn_subword_extension(tokenizer, extension.characters, new_letters, _count_words(sample, letters))


def _list_missing_characters(tokenizer: Tokenizer, counts: Mapping[str, int]) -> list[str]:
    characters = set().union(*(_find_lost_characters(tokenizer, side, counts) for side in SIDES))
    return sorted(characters, key=lambda character: (-counts[character], character))


def _count_normalized_characters(
    tokenizer: Tokenizer, character_counts: Mapping[str, int], cluster_counts: Mapping[str, int]
) -> Counter[str]:
    """Count characters after normalization, which can compose new ones. One that it removes stays, with count 0."""
    counts = Counter(character_counts)
    for cluster in {
        *cluster_counts,
        *(character for character in character_counts if character != normalize_nfc(character)),
    }:
        source, target = (normalize_cluster(tokenizer, side, cluster) for side in SIDES)
        counts.update(dict.fromkeys(source, 0))
        for text, sign in ((cluster, -1), (target, 1)):
            for character in text:
                counts[character] += sign * cluster_counts.get(cluster, 0)
    return Counter(dict(sorted(counts.items())))


def _needs_alignment(tokenizer: Tokenizer, characters: Iterable[str], sample: Sequence[str]) -> bool:
    """Whether a SentencePiece model can split the corpus into a piece that its vocab.json lacks."""
    alphabet = {"▁", *characters}
    for side, backend in tokenizer.backends.items():
        if not isinstance(backend, SentencePieceBackend):
            return False
        pieces, ids = backend.get_pieces(), tokenizer.ids[side]
        if any(len(piece) > 1 and alphabet.issuperset(piece) for piece in pieces - ids.keys()):
            return True
        # vocab.json resolves such a character only when it stands alone. Most sources hold none of the target's.
        absent = re.escape("".join((alphabet - pieces) & ids.keys()))
        if absent and (side == "target" or re.search(f"[{absent}]{{2}}", "\n".join(sample))):
            return True
    return False


def _find_lost_characters(tokenizer: Tokenizer, side: str, characters: Iterable[str]) -> set[str]:
    probes = {character: make_probe(character) for character in characters if character not in RESERVED_CHARACTERS}
    backend, unknown_id = tokenizer.backends[side], tokenizer.ids[side].get(tokenizer.special_tokens["unk"] or "")
    rows = backend.encode(list(probes.values()))
    return {
        character
        for (character, probe), row, decoded in zip(probes.items(), rows, backend.decode(rows), strict=True)
        if unknown_id in row or (character not in SEPARATORS and normalize_nfc(decoded.strip()) != normalize_nfc(probe))
    }


def _find_byte_encoded_letters(tokenizer: Tokenizer, side: str, letters: Sequence[str]) -> set[str]:
    """Letters that a byte-level tokenizer, such as BART's, can only encode as several byte tokens."""
    if "Ġ" not in tokenizer.ids[side] or "▁" in tokenizer.ids[side]:
        return set()
    # After a digit, since a tokenizer may put a space before a text.
    digit, *rows = tokenizer.backends[side].encode(["0", *(f"0{letter}" for letter in letters)])
    return {letter for letter, row in zip(letters, rows, strict=True) if len(row) > len(digit) + 1}


def _count_words(sample: Sequence[str], letters: Sequence[str]) -> Counter[str]:
    """Runs of letters, each with the space before it if it has one."""
    pattern = re.compile(f" ?[{''.join(letters)}]+")
    return Counter(word for text in sample for word in pattern.findall(f" {text}"))


def _learn_subword_extension(
    tokenizer: Tokenizer, missing: list[str], new_letters: set[str], words: Counter[str]
) -> VocabularyExtension:
    selected_words, remaining_characters = [], _MAX_TRAINING_CHARACTERS
    for word, _ in words.most_common():
        if len(word) <= remaining_characters and not new_letters.isdisjoint(word):
            selected_words.append(word)
            remaining_characters -= len(word)
    splits = [
        (pieces, words[word])
        for word, pieces in zip(selected_words, _split_words(tokenizer, selected_words), strict=True)
    ]
    encoded_letters = {"".join(pieces) for pieces in _split_words(tokenizer, sorted(new_letters))}
    subwords = learn_subwords(splits, _build_piece_filter(encoded_letters), _MIN_SUBWORD_COUNT, _MAX_SUBWORDS)
    word_count = words.total()
    return VocabularyExtension(
        missing, subwords.merges, {piece: count / word_count for piece, count in subwords.piece_counts.items()}
    )


def _split_words(tokenizer: Tokenizer, words: Sequence[str]) -> list[list[str]]:
    """Each word's pieces, without the `▁` that a tokenizer prepends to a word with no leading space."""
    splits = (
        [tokenizer.backends["target"].tokens[index] for index in row]
        for row in tokenizer.backends["target"].encode(words)
    )
    return [
        pieces[1:] if pieces[:1] == ["▁"] and not word.startswith(" ") else pieces
        for word, pieces in zip(words, splits, strict=True)
    ]


def _build_piece_filter(encoded_letters: set[str]) -> Callable[[str], bool]:
    """Whether a piece holds a new letter or, where letters are encoded as bytes, is a part of one."""
    max_length = max(map(len, encoded_letters))

    def get_substrings(text: str) -> set[str]:
        return {text[start : start + length] for start in range(len(text)) for length in range(1, max_length + 1)}

    letter_fragments = set().union(*map(get_substrings, encoded_letters))
    return lambda piece: piece in letter_fragments or not encoded_letters.isdisjoint(get_substrings(piece))


def _is_letter(character: str) -> bool:
    return unicodedata.category(character)[0] in "LM"
