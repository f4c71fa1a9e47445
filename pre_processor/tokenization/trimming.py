"""`--trim_vocab`: finds the tokens that a language pair needs.

The training text alone is too narrow: a model trimmed to captions would split most words of a news text into
characters. So the common words of both languages count too, from wordfreq's lists.
"""

import json
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, pairwise

from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]

from dragoman.pre_processor.corpus.common_words import load_common_words
from dragoman.pre_processor.tokenization.editing import is_editable, restrict_vocabulary
from dragoman.pre_processor.tokenization.language_tokens import find_language_tokens
from dragoman.pre_processor.tokenization.tokenizer import PairTokenizer, Tokenizer
from dragoman.utils.errors import UserError
from dragoman.utils.unicode import get_script

_MIN_SCRIPT_RATIO = 0.01
_BYTE = re.compile(r"<0x[0-9A-F]{2}>")

TextBatches = Iterable[tuple[Sequence[str], Sequence[str]]]


def trim_vocabulary(
    pair_tokenizer: PairTokenizer, character_counts: Mapping[str, int], batches: TextBatches
) -> PairTokenizer:
    """A tokenizer that splits the given texts as before, and can still encode any word of their scripts."""
    tokenizer = pair_tokenizer.tokenizer
    if not is_editable(tokenizer):
        raise UserError("--trim_vocab needs a unigram or BPE tokenizer, and this model has another. Remove the flag.")
    word_lists = [load_common_words(language) for language in pair_tokenizer.template.languages]
    words = list(chain(*word_lists))
    cased_words = list({f" {cased}" for word in words for cased in (word, word.capitalize())})
    used_tokens = _collect_corpus_tokens(pair_tokenizer, batches) | _collect_word_tokens(tokenizer, cased_words)
    kept_tokens = used_tokens | _collect_general_tokens(
        tokenizer, used_tokens, character_counts, {*words} if all(word_lists) else None
    )
    kept_tokens |= _collect_reserved_tokens(pair_tokenizer)
    kept_tokens |= _collect_intermediate_tokens(tokenizer, kept_tokens)
    if kept_tokens.issuperset(chain(pair_tokenizer.source_tokens, pair_tokenizer.target_tokens)):
        return pair_tokenizer
    return pair_tokenizer.replace_tokenizer(tokenizer.reload_files(restrict_vocabulary(tokenizer, kept_tokens)))


def _collect_corpus_tokens(pair_tokenizer: PairTokenizer, batches: TextBatches) -> set[str]:
    source_ids: set[int] = set()
    target_ids: set[int] = set()
    for sources, targets in batches:
        source_ids.update(*pair_tokenizer.encode_sources(sources))
        target_ids.update(*pair_tokenizer.encode_targets(targets))
    source_tokens, target_tokens = pair_tokenizer.source_tokens, pair_tokenizer.target_tokens
    return {source_tokens[id_] for id_ in source_ids} | {target_tokens[id_] for id_ in target_ids}


def _collect_word_tokens(tokenizer: Tokenizer, words: list[str]) -> set[str]:
    backends = set(tokenizer.backends.values())
    return {backend.tokens[id_] for backend in backends for id_ in set().union(*backend.encode(words))}


def _collect_reserved_tokens(pair_tokenizer: PairTokenizer) -> set[str]:
    """The tokens of the frames, and the added or language tokens."""
    tokens = {token for frame in pair_tokenizer.template.frames.values() for token in chain(*frame)}
    if "tokenizer.json" in pair_tokenizer.files:
        added_tokens = json.loads(pair_tokenizer.files["tokenizer.json"])["added_tokens"]
        return tokens | {token["content"] for token in added_tokens}
    # Marian's language tokens are ordinary entries of its vocab.json.
    return tokens.union(find_language_tokens(pair_tokenizer.family, pair_tokenizer.source_tokens).values())


def _collect_general_tokens(
    tokenizer: Tokenizer, used_tokens: set[str], counts: Mapping[str, int], words: set[str] | None
) -> set[str]:
    """Special tokens, single characters, numbers, punctuation, and other cases of `used_tokens`.

    Without `words` for both languages, also every token that is written in the training text's own letters.
    """
    texts: dict[str, str] = {}
    for backend in set(tokenizer.backends.values()):
        decoded = backend.decode([[id_] for id_ in range(len(backend.tokens))])
        texts |= dict(zip(backend.tokens, map(str.strip, decoded), strict=True))
    scripts = _find_main_scripts(counts) | {"LATIN"}
    alphabet = {cased for character in counts for cased in (character, *character.swapcase())}
    # The lists are case-folded, which also makes `Straße` a `strasse`.
    known_words = {texts[token].casefold() for token in used_tokens} | (words or set())

    def is_general_token(token: str, text: str) -> bool:
        letters = "".join(filter(str.isalpha, text))
        # A byte-level tokenizer has one character for each byte, whose text is often no character at all.
        if _BYTE.fullmatch(token) or not text or (len(token) == 1 and not letters):
            return True
        if len(text) == 1:
            return text in alphabet or (text != "\ufffd" and (not letters or get_script(text) in scripts))
        if not letters:
            return text.isascii() or alphabet.issuperset(text)
        return text.casefold() in known_words or (words is None and alphabet.issuperset(letters))

    return {token for token, text in texts.items() if is_general_token(token, text)}


def _find_main_scripts(counts: Mapping[str, int]) -> set[str]:
    script_counts: Counter[str] = Counter()
    for character in filter(str.isalpha, counts):
        script_counts[get_script(character)] += counts[character]
    return {script for script, count in script_counts.items() if count >= _MIN_SCRIPT_RATIO * script_counts.total()}


def _collect_intermediate_tokens(tokenizer: Tokenizer, tokens: set[str]) -> set[str]:
    """BPE reaches a token only through the shorter ones that it is merged from."""
    get_rank = _build_rank_function(tokenizer)
    return {step for token in tokens for step in _trace_merges(token, get_rank)} if get_rank else set()


def _build_rank_function(tokenizer: Tokenizer) -> Callable[[tuple[str, str]], float] | None:
    """Return the function from two pieces to their merge rank. None for a unigram model."""
    if "tokenizer.json" in tokenizer.files:
        merges = json.loads(tokenizer.files["tokenizer.json"])["model"].get("merges", [])
        if ranks := {tuple(pair): rank for rank, pair in reversed(list(enumerate(merges)))}:
            return lambda pair: ranks.get(pair, math.inf)
    elif "sentencepiece.bpe.model" in tokenizer.files:
        pieces = ModelProto.FromString(tokenizer.files["sentencepiece.bpe.model"]).pieces
        scores = {piece.piece: piece.score for piece in pieces}
        return lambda pair: -scores.get("".join(pair), -math.inf)
    return None


def _trace_merges(token: str, get_rank: Callable[[tuple[str, str]], float]) -> Iterator[str]:
    pieces = list(token)
    yield from pieces
    while len(pieces) > 1:
        min_rank, index = min((get_rank(pair), index) for index, pair in enumerate(pairwise(pieces)))
        if min_rank == math.inf:
            return
        pieces[index : index + 2] = [pieces[index] + pieces[index + 1]]
        yield pieces[index]
