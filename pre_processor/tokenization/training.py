"""`--arch`: a directory with a new tokenizer and a model's configuration, which then loads like any model's.

The classes are stock M2M100: pre-norm layers, sinusoidal positions, and one embedding for both sides and the head.
"""

__lazy_modules__ = ["tokenizers", "transformers"]

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers
from transformers import AutoTokenizer, M2M100Config, PreTrainedTokenizerFast
from xxhash import xxh3_128_hexdigest

from dragoman.pre_processor.cache import compute_data_key, load_or_build_entry
from dragoman.pre_processor.corpus.diagnostics.identify import preload_identifier
from dragoman.pre_processor.corpus.filters import PairStatus
from dragoman.pre_processor.corpus.held_out import prefetch_selection
from dragoman.pre_processor.corpus.sources import DataSources
from dragoman.pre_processor.corpus.table import sample_even_rows
from dragoman.pre_processor.hub_files import wrap_load_errors
from dragoman.pre_processor.model_files import ModelFiles, find_model
from dragoman.pre_processor.tokenization.backends import serialize_tokenizer
from dragoman.utils.config.schema import ARCHITECTURE, ArchitectureOptions, PreprocessingOptions
from dragoman.utils.errors import UserError
from dragoman.utils.run_directory import BEST

_SPECIAL_TOKENS = {"bos_token": "<s>", "pad_token": "<pad>", "eos_token": "</s>", "unk_token": "<unk>"}
_MAX_TRAINING_PAIRS = 500_000
# A piece seen less often than this would barely be trained, so a small corpus gets a small vocabulary.
_MIN_TOKEN_COUNT = 10


def create_model_files(options: PreprocessingOptions, sources: DataSources) -> ModelFiles:
    existing_tokenizer = _load_existing_tokenizer(options.tokenizer) if options.tokenizer else None

    def write_model_files(directory: Path) -> None:
        tokenizer = _train_corpus_tokenizer(options, sources) if existing_tokenizer is None else existing_tokenizer
        tokenizer.save_pretrained(directory)
        _build_model_config(options, tokenizer).save_pretrained(directory)

    shape = [getattr(options, name) for name in ARCHITECTURE]
    vocabulary = (
        None
        if existing_tokenizer is None
        else [*map(xxh3_128_hexdigest, serialize_tokenizer(existing_tokenizer).values())]
    )
    key = compute_data_key(options, sources, [shape, vocabulary])
    return replace(
        load_or_build_entry(options, key, write_model_files, lambda directory: find_model(str(directory))),
        name=options.model_name,
        is_pretrained=False,
    )


def train_tokenizer(texts: Iterable[str], vocab_size: int) -> Any:
    """Byte-level BPE, so any text round-trips exactly."""
    tokenizer = Tokenizer(models.BPE())
    # The usual pattern would split Indic words at each vowel sign.
    words = pre_tokenizers.Split(Regex(r" ?[\p{L}\p{M}]+| ?\p{N}+| ?[^\s\p{L}\p{M}\p{N}]+|\s"), "isolated")
    tokenizer.normalizer = normalizers.Prepend(" ")  # so that a first word is the same piece as any other
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([words, pre_tokenizers.ByteLevel(False, use_regex=False)])
    tokenizer.decoder = decoders.Sequence([decoders.ByteLevel(), decoders.Strip(" ", left=1)])
    trainer = trainers.BpeTrainer(
        vocab_size=vocab_size,
        min_frequency=_MIN_TOKEN_COUNT,
        special_tokens=list(_SPECIAL_TOKENS.values()),
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(texts, trainer)
    eos_token = _SPECIAL_TOKENS["eos_token"]
    tokenizer.post_processor = processors.TemplateProcessing(
        f"$A {eos_token}", special_tokens=[(eos_token, tokenizer.token_to_id(eos_token))]
    )
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, **_SPECIAL_TOKENS)


def _train_corpus_tokenizer(options: PreprocessingOptions, sources: DataSources) -> Any:
    """From the training pairs alone: validation and test text must be new to the tokenizer too."""
    assert options.vocab_size
    selection = prefetch_selection(options, sources)
    preload_identifier(len(selection.table))
    pairs = selection.table.iter_pairs(sample_even_rows(selection.find_rows(PairStatus.KEPT), _MAX_TRAINING_PAIRS))
    texts = (text for pair in pairs for text in (pair.source, pair.target))
    return train_tokenizer(texts, options.vocab_size)


def _load_existing_tokenizer(name: str) -> Any:
    path = Path(name).expanduser()
    location = next((str(directory) for directory in (path / BEST, path) if directory.is_dir()), name)
    with wrap_load_errors(name, "--tokenizer"):
        tokenizer = AutoTokenizer.from_pretrained(location, trust_remote_code=False)
    appends_eos = tokenizer.eos_token_id in tokenizer("a")["input_ids"]
    if not tokenizer.is_fast or not appends_eos or tokenizer.pad_token_id in (None, tokenizer.eos_token_id):
        raise UserError(
            f"--tokenizer {name} must have a tokenizer.json, a padding token, and an end token after each text, as "
            "those of T5, BART, NLLB and Dragoman's own runs do. Give another, or remove the flag to train one."
        )
    return tokenizer


def _build_model_config(options: ArchitectureOptions, tokenizer: Any) -> Any:
    assert options.width and options.max_positions
    if tokenizer.pad_token_id > options.max_positions:  # M2M100 indexes its position embeddings by the pad id.
        raise UserError(
            f"--tokenizer {options.tokenizer} pads with id {tokenizer.pad_token_id}, which needs as many positions. "
            f"Give --max_positions {tokenizer.pad_token_id}, or another tokenizer."
        )
    per_stack = {"attention_heads": options.heads, "ffn_dim": options.ffn_size, "layerdrop": 0.0}
    return M2M100Config(
        vocab_size=len(tokenizer),
        d_model=options.width,
        encoder_layers=options.encoder_layers,
        decoder_layers=options.decoder_layers,
        **{f"{stack}_{name}": value for stack in ("encoder", "decoder") for name, value in per_stack.items()},
        max_position_embeddings=options.max_positions,
        attention_dropout=0.0,
        init_std=0.05 * (128 / options.width) ** 0.5,
        pad_token_id=tokenizer.pad_token_id,
        bos_token_id=tokenizer.bos_token_id,
        eos_token_id=tokenizer.eos_token_id,
        decoder_start_token_id=tokenizer.eos_token_id,
    )
