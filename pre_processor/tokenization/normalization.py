"""Edits a tokenizer's normalizer and pre-tokenizer so that they preserve a corpus, up to canonical equivalence.

Three things lose text. SentencePiece's character map applies NFKC and deletes invisible characters. Its Rust port
replaces a whole grapheme cluster of under 6 bytes when only a prefix matches a rule, which drops the second of two
combining marks. And the `WhitespaceSplit` pre-tokenizer discards every Unicode space.
"""

import base64
import json
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import regex
from sentencepiece import SentencePieceNormalizer, set_min_log_level
from sentencepiece.sentencepiece_model_pb2 import ModelProto, NormalizerSpec  # type: ignore[attr-defined]

from dragoman.pre_processor.tokenization.backends import TokenizerFiles, find_sentencepiece_files, pin_pipeline
from dragoman.pre_processor.tokenization.tokenizer import Tokenizer
from dragoman.utils.languages import SIDES
from dragoman.utils.unicode import normalize_nfc

# A model translates one line or tab-separated cell at a time, so these may become a plain space.
SEPARATORS = " \t\n\v\f\r\x1c\x1d\x1e\x85\u2028\u2029"
# SentencePiece cannot store NUL in a piece, and reserves U+2581 for the space.
RESERVED_CHARACTERS = "\0▁"
_LOSSY_NORMALIZERS = ("NFKC", "NFKD", "Nmt", "Lowercase", "StripAccents", "BertNormalizer")
_SEPARATOR_SPLIT = {"type": "Split", "pattern": {"Regex": f"[{SEPARATORS}]+"}, "behavior": "Removed", "invert": False}
_GRAPHEME_CLUSTER = regex.compile(r"\X")


def make_probe(text: str) -> str:
    """Between digits, `text` is not stripped, composed with a neighbour or tokenized as the start of a word."""
    return f"0{text}0"


def count_non_nfc_clusters(batches: Iterable[Iterable[Sequence[str]]]) -> Counter[str]:
    """Count the grapheme clusters that are not in NFC. Any other cluster is preserved if its characters are."""
    cluster_counts: Counter[str] = Counter()
    for batch in batches:
        non_nfc_texts = [text for texts in batch for text in texts if not unicodedata.is_normalized("NFC", text)]
        for word, count in Counter(" ".join(non_nfc_texts).split(" ")).items():
            if not unicodedata.is_normalized("NFC", word):
                for cluster in _GRAPHEME_CLUSTER.findall(word):
                    cluster_counts[cluster] += count
    return Counter({cluster: count for cluster, count in cluster_counts.items() if cluster != normalize_nfc(cluster)})


def normalize_cluster(tokenizer: Tokenizer, side: str, cluster: str) -> str:
    """The text that the tokenizer's model receives for `cluster`."""
    return tokenizer.backends[side].normalize(make_probe(cluster)).lstrip(" ▁")[1:-1]


def repair_normalization(tokenizer: Tokenizer, clusters: Collection[str], has_language_tokens: bool) -> Tokenizer:
    """Return a tokenizer that preserves `clusters` (characters or grapheme clusters), or the given one if it does."""
    characters = {character for cluster in clusters for character in cluster + normalize_nfc(cluster)}
    characters -= {*SEPARATORS, *RESERVED_CHARACTERS}
    clusters = characters | {cluster for cluster in clusters if characters.issuperset(cluster)}
    if "tokenizer.json" in tokenizer.files:
        tokenizer = _repair_pipeline(tokenizer, clusters, has_language_tokens)
    if not (lossy_clusters := _find_lossy_clusters(tokenizer, clusters)):
        return tokenizer
    prefixes = {cluster[:end] for cluster in lossy_clusters for end in range(1, len(cluster))}

    def is_lossy_rule(key: str, replacement: str) -> bool:
        return key in prefixes or (characters.issuperset(key) and normalize_nfc(key) != normalize_nfc(replacement))

    return replace(tokenizer, files=_remove_rules(tokenizer.files, is_lossy_rule))


def _find_lossy_clusters(tokenizer: Tokenizer, clusters: Collection[str]) -> set[str]:
    return {
        cluster
        for side in SIDES
        for cluster in clusters
        if normalize_nfc(normalize_cluster(tokenizer, side, cluster)) != normalize_nfc(cluster)
    }


def _repair_pipeline(tokenizer: Tokenizer, clusters: Collection[str], has_language_tokens: bool) -> Tokenizer:
    """Make the edits that no character map can express. They need the generic tokenizer class."""
    lossy_clusters = _find_lossy_clusters(tokenizer, clusters)
    has_unicode_spaces = any(map(str.isspace, clusters))
    if not (lossy_clusters or has_unicode_spaces):
        return tokenizer
    description = json.loads(tokenizer.files["tokenizer.json"])
    normalizers = _get_steps(description["normalizer"], "normalizers")
    pre_tokenizers = _get_steps(description["pre_tokenizer"], "pretokenizers")
    edits: dict[str, Any] = {}
    if has_unicode_spaces and {"type": "WhitespaceSplit"} in pre_tokenizers:
        steps = [_SEPARATOR_SPLIT if step["type"] == "WhitespaceSplit" else step for step in pre_tokenizers]
        edits["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": steps}
    lossless_normalizers = [step for step in normalizers if step["type"] not in _LOSSY_NORMALIZERS]
    # NFC keeps the pretrained pieces of composed letters in use. But the generic class has no `src_lang` and
    # `tgt_lang`, so a tokenizer with language tokens keeps its class and loses the rules for the prefixes instead.
    drops_marks = any(lossy_clusters.isdisjoint(cluster) for cluster in lossy_clusters)
    if (drops_marks and not has_language_tokens) or (lossy_clusters and lossless_normalizers != normalizers):
        edits["normalizer"] = {"type": "Sequence", "normalizers": [{"type": "NFC"}, *lossless_normalizers]}
    return replace(tokenizer, files=pin_pipeline(tokenizer.files, description | edits)) if edits else tokenizer


def _get_steps(component: dict[str, Any] | None, sequence_key: str) -> list[dict[str, Any]]:
    return component.get(sequence_key, [component]) if component else []


def _remove_rules(files: TokenizerFiles, should_remove: Callable[[str, str], bool]) -> TokenizerFiles:
    """Recompile each character map without the rules for which `should_remove(key, replacement)` is true."""

    @cache  # Compiling takes about a second, and Marian has the same map on both sides.
    def filter_map(compiled_map: bytes) -> bytes:
        set_min_log_level(2)
        rules = SentencePieceNormalizer(normalizer_spec=NormalizerSpec(precompiled_charsmap=compiled_map)).decompile()
        normalizer = SentencePieceNormalizer(norm_map=[rule for rule in rules if not should_remove(*rule)])
        return NormalizerSpec.FromString(normalizer.serialized_normalizer_spec()).precompiled_charsmap

    if "tokenizer.json" in files:
        description = json.loads(files["tokenizer.json"])
        for step in _get_steps(description["normalizer"], "normalizers"):
            if encoded_map := step.get("precompiled_charsmap"):
                step["precompiled_charsmap"] = base64.b64encode(filter_map(base64.b64decode(encoded_map))).decode()
        return {**files, "tokenizer.json": json.dumps(description).encode()}
    edited_files = dict(files)
    for name in {names[0] for side in SIDES if (names := find_sentencepiece_files(files, side))}:
        model = ModelProto.FromString(files[name])
        if model.normalizer_spec.precompiled_charsmap:
            model.normalizer_spec.precompiled_charsmap = filter_map(model.normalizer_spec.precompiled_charsmap)
        edited_files[name] = model.SerializeToString()
    return edited_files
