"""The steps that follow the selection of pairs: repair, trim, tokenize, diagnose and count."""

import json
import sys
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from dragoman.pre_processor.corpus.diagnostics import run_diagnostics
from dragoman.pre_processor.corpus.diagnostics.identify import preload_identifier
from dragoman.pre_processor.corpus.filters import DROP_STATUSES, PairStatus, Selection
from dragoman.pre_processor.corpus.held_out import TextPairs
from dragoman.pre_processor.corpus.sources import DataSources
from dragoman.pre_processor.corpus.statistics import CorpusStatistics
from dragoman.pre_processor.corpus.table import sample_even_rows
from dragoman.pre_processor.dataset import TokenSink
from dragoman.pre_processor.formats.base import Corpus
from dragoman.pre_processor.tokenization.corpus_encoder import build_corpus_encoder
from dragoman.pre_processor.tokenization.extension import find_missing_characters, repair_vocabulary
from dragoman.pre_processor.tokenization.tokenizer import PairTokenizer
from dragoman.pre_processor.tokenization.trimming import trim_vocabulary
from dragoman.utils.config.schema import DataOptions, PreprocessingOptions
from dragoman.utils.languages import SIDES
from dragoman.utils.logging import Progress

_REPAIR_SAMPLE_SIZE = 50_000
_TOKENIZER_BATCH_SIZE = 16_384
_MAX_EXAMPLES_PER_REASON = 3
_FIRST_BIN_LIMIT = 8


def process_selection(
    options: PreprocessingOptions,
    sources: DataSources,
    pair_tokenizer: PairTokenizer,
    selection: Selection,
    scored_sets: Mapping[str, TextPairs],
    write_tokens: TokenSink | None = None,
) -> tuple[PairTokenizer, CorpusStatistics]:
    """Tokenize the kept pairs, and mark the over-long ones in `selection`. Returns the repaired tokenizer."""
    preload_identifier(len(selection.table))
    character_counts = _count_characters(selection)
    missing_characters = find_missing_characters(pair_tokenizer, character_counts)
    repaired = pair_tokenizer
    if options.repair_vocab and character_counts:
        repaired = repair_vocabulary(
            pair_tokenizer, character_counts, _sample_texts(selection), _iter_text_batches(selection)
        )
    if options.trim_vocab:
        repaired = trim_vocabulary(repaired, character_counts, _iter_text_batches(selection))
    lengths = _tokenize_pairs(options, repaired, selection, write_tokens)

    statistics = collect_statistics(selection, sources.trained)
    sampling_options = {
        "n_samples": options.n_samples,
        "general_ratio": sources.general,
        "teacher_only": options.teacher_only,
    }
    statistics.unused_by = " or ".join(f"--{name}" for name, is_given in sampling_options.items() if is_given)
    corpora = [] if sources.is_example else sources.trained + sources.scored
    statistics.notes = [f"{corpus.name}: {', '.join(corpus.notes)}" for corpus in corpora]
    statistics.missing_characters = dict(Counter(missing_characters).most_common())
    statistics.added_tokens = len(_get_vocabulary(repaired) - _get_vocabulary(pair_tokenizer))
    statistics.removed_tokens = len(_get_vocabulary(pair_tokenizer) - _get_vocabulary(repaired))
    statistics.histogram = _build_length_histogram(lengths)
    statistics.warnings = run_diagnostics(selection.table, (sources.source_lang, sources.target_lang), scored_sets)
    statistics.warnings += [warning for pairs in scored_sets.values() for warning in pairs.warnings]
    if missing_characters and not options.repair_vocab:
        statistics.warnings.append(
            "With --no-repair_vocab the model can neither read nor write the characters it lacks."
        )
    return repaired, statistics


def collect_statistics(selection: Selection, corpora: Sequence[Corpus]) -> CorpusStatistics:
    counts = np.bincount(selection.statuses, minlength=len(PairStatus)).tolist()
    reasons = [status for status in DROP_STATUSES if counts[status]]
    examples = {
        status.label: [
            pair._asdict()
            for pair in selection.table.iter_pairs(selection.find_rows(status)[:_MAX_EXAMPLES_PER_REASON])
        ]
        for status in reasons
    }
    for corpus in corpora:
        for kind, entry in corpus.skipped_entries:
            if len(examples.setdefault(kind, [])) < _MAX_EXAMPLES_PER_REASON:
                examples[kind].append(entry._asdict())
    return CorpusStatistics(
        read=len(selection.table),
        kept=counts[PairStatus.KEPT],
        held_out=counts[PairStatus.HELD_OUT],
        unused=counts[PairStatus.UNUSED],
        dropped={status.label: counts[status] for status in reasons},
        examples=examples,
        skipped=dict(sum((corpus.skipped for corpus in corpora), Counter())),
    )


def write_dropped_pairs(selection: Selection, corpora: Sequence[Corpus], path: Path) -> None:
    rows = selection.find_rows(*DROP_STATUSES)
    with path.open("w", encoding="utf-8") as file:
        for status, pair in zip(selection.statuses[rows], selection.table.iter_pairs(rows), strict=True):
            file.write(format_json_line({"reason": PairStatus(status).label, **pair._asdict()}))
        for corpus in corpora:
            file.writelines(
                format_json_line({"reason": kind, **entry._asdict()}) for kind, entry in corpus.skipped_entries
            )


def format_json_line(record: Mapping[str, object]) -> str:
    """Unescaped JSON, except for the Unicode line separators at which some tools split lines."""
    line = json.dumps(record, ensure_ascii=False)
    return line.replace("\x85", "\\u0085").replace("\u2028", "\\u2028").replace("\u2029", "\\u2029") + "\n"


def _iter_text_batches(selection: Selection) -> Iterator[tuple[list[str], list[str]]]:
    """The sources and targets of the kept pairs."""
    for batch in selection.table.iter_batches(selection.find_rows(PairStatus.KEPT)):
        yield batch["source"].to_pylist(), batch["target"].to_pylist()


def _count_characters(selection: Selection) -> dict[str, int]:
    counts = np.zeros(sys.maxunicode + 1, dtype=np.int64)
    for batch in _iter_text_batches(selection):
        for texts in batch:
            batch_counts = np.bincount(np.frombuffer("".join(texts).encode("utf-32-le"), dtype="<u4"))
            counts[: len(batch_counts)] += batch_counts
    return {chr(code): int(counts[code]) for code in np.flatnonzero(counts)}


def _get_vocabulary(pair_tokenizer: PairTokenizer) -> set[str]:
    return {*pair_tokenizer.source_tokens, *pair_tokenizer.target_tokens}


def _sample_texts(selection: Selection) -> list[str]:
    pairs = selection.table.iter_pairs(sample_even_rows(selection.find_rows(PairStatus.KEPT), _REPAIR_SAMPLE_SIZE))
    return [text for pair in pairs for text in (pair.source, pair.target)]


def _tokenize_pairs(
    options: DataOptions, pair_tokenizer: PairTokenizer, selection: Selection, write_tokens: TokenSink | None
) -> np.ndarray:
    """Returns the token counts with shape (pairs, sides), over-long pairs included."""
    rows = selection.find_rows(PairStatus.KEPT)
    lengths = np.zeros((len(rows), len(SIDES)), dtype=np.int32)
    encoders = [build_corpus_encoder(pair_tokenizer, side, len(rows)) for side in SIDES]
    with Progress("Tokenizing", len(rows)) as progress:
        for start in range(0, len(rows), _TOKENIZER_BATCH_SIZE):
            batch_slice = slice(start, start + _TOKENIZER_BATCH_SIZE)
            batch = pa.concat_batches(list(selection.table.iter_batches(rows[batch_slice])))
            sources, targets = (encode(batch[side]) for encode, side in zip(encoders, SIDES, strict=True))
            lengths[batch_slice, 0], lengths[batch_slice, 1] = np.diff(sources.offsets), np.diff(targets.offsets)
            is_within_limits = (lengths[batch_slice, 0] <= options.max_input_length) & (
                lengths[batch_slice, 1] <= options.max_target_length
            )
            selection.statuses[rows[batch_slice][~is_within_limits]] = PairStatus.TOO_LONG
            if write_tokens and is_within_limits.any():
                write_tokens(sources.filter(is_within_limits), targets.filter(is_within_limits))
            progress.advance(len(batch))
    return lengths


def _build_length_histogram(lengths: np.ndarray) -> list[dict[str, int]]:
    bins = []
    low, high = 1, _FIRST_BIN_LIMIT
    while low <= lengths.max(initial=0):
        source, target = ((lengths >= low) & (lengths <= high)).sum(axis=0).tolist()
        bins.append({"from": low, "to": high, "source": source, "target": target})
        low, high = high + 1, high * 2
    return bins
