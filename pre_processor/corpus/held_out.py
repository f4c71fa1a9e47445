"""Validation and test sets as raw text. They are never cleaned, truncated or tokenized."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from dragoman.pre_processor.cache import compute_data_key
from dragoman.pre_processor.corpus.filters import PairStatus, Selection, SelectionRules, select_pairs
from dragoman.pre_processor.corpus.selection_rules import resolve_selection_rules
from dragoman.pre_processor.corpus.sources import DataSources
from dragoman.pre_processor.formats.base import Corpus, Pair
from dragoman.utils.cache.keys import hash_json
from dragoman.utils.config.schema import PreprocessingOptions
from dragoman.utils.errors import UserError
from dragoman.utils.logging import logger
from dragoman.utils.run_directory import VALID_PAIRS
from dragoman.utils.sampling import sample_even_indices

# At most one entry. It holds its `DataSources`, because reading records the skipped entries on those objects.
_prefetched_selections: list[tuple[DataSources, str, Selection]] = []


@dataclass
class TextPairs:
    sources: list[str]
    references: list[str]
    warnings: list[str] = field(default_factory=list, compare=False)

    def __len__(self) -> int:
        return len(self.sources)

    def sample_evenly(self, max_count: int | None) -> "TextPairs":
        if max_count is None or max_count >= len(self):
            return self
        rows = sample_even_indices(len(self), max_count)
        return TextPairs([self.sources[row] for row in rows], [self.references[row] for row in rows])

    def compute_fingerprint(self) -> str:
        return hash_json([self.sources, self.references])


def read_evaluation_set(corpora: list[Corpus]) -> TextPairs:
    """Read a validation or test set, and log its warnings."""
    pairs = read_scored_pairs(corpora)
    for warning in pairs.warnings:
        logger.warning(warning)
    return pairs


def read_text_pairs(corpora: list[Corpus]) -> TextPairs:
    """Blank lines are kept, so that translations stay aligned with the reference file."""
    pairs = [pair for corpus in corpora for pair in corpus]
    result = _build_text_pairs(pairs)
    if one_sided_pairs := [pair for pair in pairs if bool(pair.source) != bool(pair.target)]:
        result.warnings.append(
            f"Validation or test pairs with an empty side: {len(one_sided_pairs):,}, the first at "
            f"{one_sided_pairs[0].file} line {one_sided_pairs[0].line}. They are scored as they are."
        )
    for corpus in corpora:
        if skipped := ", ".join(f"{count:,} {kind}" for kind, count in corpus.skipped.items() if count):
            result.warnings.append(f"Entries of {corpus.name} that are not scored: {skipped}.")
    return result


def read_scored_pairs(corpora: list[Corpus]) -> TextPairs:
    pairs = read_text_pairs(corpora)
    if corpora and not any(pairs.sources + pairs.references):
        raise UserError(
            f"There are no pairs in {join_corpus_names(corpora)}. A validation or test set needs at least one."
        )
    return pairs


def load_validation_pairs(options: PreprocessingOptions, sources: DataSources) -> TextPairs:
    """The validation set, or the pairs that training with the same flags holds out."""
    if sources.valid:
        return read_evaluation_set(sources.valid)
    return get_held_out_pairs(select_training_pairs(options, sources), sources.train)


def select_training_pairs(
    options: PreprocessingOptions, sources: DataSources, may_hold_out: bool = True, rules: SelectionRules | None = None
) -> Selection:
    """Classify the training pairs, excluding the sources of every scored set."""
    hold_out = may_hold_out and not sources.valid
    if _prefetched_selections:
        prefetched_sources, key, selection = _prefetched_selections.pop()
        if prefetched_sources is sources and key == compute_data_key(options, sources, hold_out):
            return selection
    reserved_sources = read_text_pairs(sources.scored).sources
    rules = rules or resolve_selection_rules(options, (sources.source_lang, sources.target_lang))
    return select_pairs(options, sources.train, reserved_sources, hold_out, sources.general, sources.synthetic, rules)


def prefetch_selection(options: PreprocessingOptions, sources: DataSources) -> Selection:
    """`select_training_pairs`, whose result the next call of that function reuses if no file or flag has changed."""
    key = compute_data_key(options, sources, not sources.valid)
    selection = select_training_pairs(options, sources)
    _prefetched_selections.append((sources, key, selection))
    return selection


def get_held_out_pairs(selection: Selection, corpora: list[Corpus]) -> TextPairs:
    rows = selection.find_rows(PairStatus.HELD_OUT)
    if not len(rows) and selection.rules.history and len(selection.find_rows(PairStatus.KEPT)) > 1:
        raise UserError(
            f"No validation set can be held out: --model was trained on all or nearly all sources in "
            f"{join_corpus_names(corpora)}. Give --valid_file with pairs that it has not seen, "
            f"such as {VALID_PAIRS} in its run directory."
        )
    if not len(rows):
        raise UserError(
            f"No validation pair can be held out: {join_corpus_names(corpora)} has fewer than two usable pairs "
            "with different sources. Add pairs, or give --valid_file."
        )
    return _build_text_pairs(list(selection.table.iter_pairs(rows)))


def join_corpus_names(corpora: Iterable[Corpus]) -> str:
    return ", ".join(corpus.name for corpus in corpora)


def _build_text_pairs(pairs: list[Pair]) -> TextPairs:
    return TextPairs([pair.source for pair in pairs], [pair.target for pair in pairs])
