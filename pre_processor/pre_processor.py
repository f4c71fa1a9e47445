"""The data pipeline: from the data sources to tokenized training pairs, and validation and test sets as text."""

import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import NamedTuple

from xxhash import xxh3_128_hexdigest

from dragoman.pre_processor.batching import FullSequenceDataset, UpdateLoader
from dragoman.pre_processor.cache import add_key_alias, compute_data_key, load_or_build_entry
from dragoman.pre_processor.corpus.filters import PairStatus, Selection, SelectionRules
from dragoman.pre_processor.corpus.held_out import (
    TextPairs,
    get_held_out_pairs,
    join_corpus_names,
    read_scored_pairs,
    read_text_pairs,
    select_training_pairs,
)
from dragoman.pre_processor.corpus.near_duplicates import hash_sentences
from dragoman.pre_processor.corpus.selection_rules import (
    get_overlap_warnings,
    load_model_history,
    resolve_selection_rules,
)
from dragoman.pre_processor.corpus.source_history import HISTORY_FILE, INITIAL_HISTORY_FILE
from dragoman.pre_processor.corpus.sources import DataSources
from dragoman.pre_processor.corpus.statistics import CorpusStatistics
from dragoman.pre_processor.corpus_processing import collect_statistics, process_selection, write_dropped_pairs
from dragoman.pre_processor.dataset import TokenizedPairs, TokenSink, open_token_writer
from dragoman.pre_processor.tokenization.tokenizer import PairTokenizer
from dragoman.utils.config.schema import PreprocessingOptions, TrainerOptions
from dragoman.utils.errors import UserError

_DEBUG_SCORED_COUNT = 8
_TOKENS_FILE = "train.arrow"
_DROPPED_FILE = "dropped.jsonl"
_METADATA_FILE = "metadata.json"
_TOKENIZER_DIRECTORY = "tokenizer"


class PreparedCorpus(NamedTuple):
    pair_tokenizer: PairTokenizer
    selection: Selection
    statistics: CorpusStatistics
    valid: TextPairs
    test: TextPairs
    extra_valid: dict[str, TextPairs]


@dataclass
class TokenizedData:
    pair_tokenizer: PairTokenizer  # repaired and trimmed; the input tokenizer itself if neither changed it
    train: TokenizedPairs
    valid: TextPairs
    test: TextPairs | None
    extra_valid: dict[str, TextPairs]
    statistics: CorpusStatistics
    dropped_file: Path
    history_files: list[Path]
    fingerprints: dict[str, str]

    @property
    def scored_sets(self) -> dict[str, TextPairs]:
        return {"valid": self.valid, **({"test": self.test} if self.test else {}), **self.extra_valid}


def tokenize_datasets(
    options: PreprocessingOptions, sources: DataSources, pair_tokenizer: PairTokenizer, checkpoint: Path | None = None
) -> TokenizedData:
    """Read, clean, hold out, repair the vocabulary and tokenize, or load the cached result.

    A checkpoint holds the final tokenizer, which then replaces `pair_tokenizer`.
    """
    if checkpoint:
        options, pair_tokenizer = _disable_vocabulary_edits(options), PairTokenizer.load_saved(checkpoint)
    rules = resolve_selection_rules(options, (sources.source_lang, sources.target_lang))
    key = _compute_key(options, sources, pair_tokenizer, rules)

    def build_entry(directory: Path) -> None:
        _write_entry(options, sources, pair_tokenizer, rules, directory)
        if _compute_key(options, sources, pair_tokenizer, rules) != key:
            raise UserError("A data file changed while it was being read. Run again once it is complete.")
        # A resumed run computes its key from the final tokenizer, and must find this entry.
        final_tokenizer = _load_entry(directory, pair_tokenizer).pair_tokenizer
        resume_key = _compute_key(_disable_vocabulary_edits(options), sources, final_tokenizer.copy_as_saved(), rules)
        add_key_alias(options, resume_key, key)

    data = load_or_build_entry(options, key, build_entry, lambda directory: _load_entry(directory, pair_tokenizer))
    return _truncate_scored_sets(data) if options.debug else data


def _compute_key(
    options: PreprocessingOptions, sources: DataSources, tokenizer: PairTokenizer, rules: SelectionRules
) -> str:
    # The tokenizer's fingerprint is not enough, since an entry holds a complete repaired copy of its files.
    tokenizer_key = (
        asdict(tokenizer.settings),
        tokenizer.added_languages,
        [*map(xxh3_128_hexdigest, tokenizer.files.values())],
    )
    return compute_data_key(options, sources, [tokenizer_key, rules.legacy_seed, rules.history.compute_digests()])


def _disable_vocabulary_edits(options: PreprocessingOptions) -> PreprocessingOptions:
    return replace(options, repair_vocab=False, trim_vocab=False)


def get_dataloader(options: TrainerOptions, data: TokenizedData) -> UpdateLoader:
    pairs = FullSequenceDataset(data.train) if options.loss_type == "all" else data.train
    return UpdateLoader(
        pairs, options.batch_size, options.batch_tokens, options.gradient_accumulation_steps, options.seed
    )


def _truncate_scored_sets(data: TokenizedData) -> TokenizedData:
    def truncate_set(pairs: TextPairs) -> TextPairs:
        return TextPairs(pairs.sources[:_DEBUG_SCORED_COUNT], pairs.references[:_DEBUG_SCORED_COUNT])

    extra_valid = {name: truncate_set(pairs) for name, pairs in data.extra_valid.items()}
    return replace(
        data,
        valid=truncate_set(data.valid),
        test=truncate_set(data.test) if data.test else None,
        extra_valid=extra_valid,
    )


def prepare_corpus(
    options: PreprocessingOptions,
    sources: DataSources,
    pair_tokenizer: PairTokenizer,
    rules: SelectionRules,
    write_tokens: TokenSink | None = None,
) -> PreparedCorpus:
    """The data pipeline of `train` and `inspect`: read, select, repair the vocabulary, tokenize and diagnose.

    Without `write_tokens` nothing is going to be trained, so nothing is held out and empty sets are not refused.
    """
    is_training = write_tokens is not None
    read_pairs = read_scored_pairs if is_training else read_text_pairs
    valid, test = read_pairs(sources.valid), read_pairs(sources.test)
    extra_valid = {name: read_pairs(corpora) for name, corpora in sources.extra_valid.items()}
    scored_sets = {**extra_valid, "validation": valid, "test": test}
    selection = select_training_pairs(options, sources, may_hold_out=is_training, rules=rules)
    if is_training:
        _check_not_empty(selection, sources)
        valid = valid if sources.valid else get_held_out_pairs(selection, sources.train)
    repaired_tokenizer, statistics = process_selection(
        options, sources, pair_tokenizer, selection, scored_sets, write_tokens
    )
    statistics.warnings += _collect_overlap_warnings(options, sources, rules, scored_sets | {"validation": valid})
    return PreparedCorpus(repaired_tokenizer, selection, statistics, valid, test, extra_valid)


def _collect_overlap_warnings(
    options: PreprocessingOptions, sources: DataSources, rules: SelectionRules, scored_sets: dict[str, TextPairs]
) -> list[str]:
    """Scores are inflated if the starting model or a teacher was trained on the scored pairs."""
    languages = sources.source_lang, sources.target_lang
    source_texts = {name: pairs.sources for name, pairs in scored_sets.items()}
    warnings = get_overlap_warnings(f"--model {options.model_name}", rules.history, source_texts, languages)
    if teacher := options.teacher:
        warnings += get_overlap_warnings(f"--teacher {teacher}", load_model_history(teacher), source_texts, languages)
    if teacher := options.reverse_teacher:
        references = {name: pairs.references for name, pairs in scored_sets.items()}
        history = load_model_history(teacher)
        warnings += get_overlap_warnings(f"--reverse_teacher {teacher}", history, references, languages[::-1])
    return warnings


def _write_entry(
    options: PreprocessingOptions,
    sources: DataSources,
    pair_tokenizer: PairTokenizer,
    rules: SelectionRules,
    directory: Path,
) -> None:
    with open_token_writer(directory / _TOKENS_FILE) as write_tokens:
        repaired_tokenizer, selection, statistics, valid, test, extra_valid = prepare_corpus(
            options, sources, pair_tokenizer, rules, write_tokens
        )
    _check_not_empty(selection, sources)
    write_dropped_pairs(selection, sources.trained, directory / _DROPPED_FILE)
    if rules.legacy_seed is None:
        _write_history(selection, valid, directory)
    if repaired_tokenizer is not pair_tokenizer:
        repaired_tokenizer.save(directory / _TOKENIZER_DIRECTORY)
    fingerprints = {
        "train": selection.compute_fingerprint(),
        "valid": valid.compute_fingerprint(),
        "test": test.compute_fingerprint(),
        "tokenizer": repaired_tokenizer.compute_fingerprint(),
        "extra_valid": " ".join(f"{name} {pairs.compute_fingerprint()}" for name, pairs in extra_valid.items()),
    }
    metadata = {
        "valid": asdict(valid),
        "test": asdict(test),
        "extra_valid": {name: asdict(pairs) for name, pairs in extra_valid.items()},
        "statistics": asdict(statistics),
        "fingerprints": fingerprints,
        "added_languages": repaired_tokenizer.added_languages,
    }
    (directory / _METADATA_FILE).write_text(json.dumps(metadata))


def _write_history(selection: Selection, valid: TextPairs, directory: Path) -> None:
    history, languages = selection.rules.history, selection.rules.languages
    if history.arrays:
        history.save(directory / INITIAL_HISTORY_FILE)
    history = history.add_hashes("trained", languages, selection.source_hashes[selection.find_rows(PairStatus.KEPT)])
    history.add_hashes("validated", languages, hash_sentences(valid.sources)).save(directory / HISTORY_FILE)


def _check_not_empty(selection: Selection, sources: DataSources) -> None:
    if len(selection.find_rows(PairStatus.KEPT)):
        return
    statistics, names = collect_statistics(selection, sources.trained), join_corpus_names(sources.trained)
    if not statistics.read and not statistics.skipped:
        raise UserError(f"The training data is empty: there are no pairs in {names}. Give a file that has some.")
    raise UserError(
        f"No training pair is left of {names}. {' '.join(statistics.format_losses())} The inspect mode shows examples."
    )


def _load_entry(directory: Path, pair_tokenizer: PairTokenizer) -> TokenizedData:
    metadata = json.loads((directory / _METADATA_FILE).read_text())
    if (directory / _TOKENIZER_DIRECTORY).exists():
        pair_tokenizer = PairTokenizer.load_saved(directory / _TOKENIZER_DIRECTORY)
        pair_tokenizer.added_languages = metadata["added_languages"]
    return TokenizedData(
        pair_tokenizer=pair_tokenizer,
        train=TokenizedPairs(directory / _TOKENS_FILE),
        valid=TextPairs(**metadata["valid"]),
        test=TextPairs(**metadata["test"]) or None,
        extra_valid={name: TextPairs(**pairs) for name, pairs in metadata["extra_valid"].items()},
        statistics=CorpusStatistics(**metadata["statistics"]),
        dropped_file=directory / _DROPPED_FILE,
        history_files=[path for name in (INITIAL_HISTORY_FILE, HISTORY_FILE) if (path := directory / name).exists()],
        fingerprints=metadata["fingerprints"],
    )
