"""Corpus-level checks for faults that no single pair reveals. They return warnings and drop nothing."""

from collections.abc import Mapping

from dragoman.pre_processor.corpus.diagnostics.copies import detect_copied_targets
from dragoman.pre_processor.corpus.diagnostics.scripts import get_script_warnings
from dragoman.pre_processor.corpus.diagnostics.shifts import detect_misaligned_blocks
from dragoman.pre_processor.corpus.diagnostics.sides import detect_swapped_sides
from dragoman.pre_processor.corpus.held_out import TextPairs
from dragoman.pre_processor.corpus.table import PairTable
from dragoman.utils.languages import is_same_language

_MAX_WARNINGS_PER_CHECK = 10


def run_diagnostics(table: PairTable, languages: tuple[str, str], scored_sets: Mapping[str, TextPairs]) -> list[str]:
    if not len(table):
        return []
    # Between variants of one language, many correct targets equal their source.
    copies = [] if is_same_language(*languages) else detect_copied_targets(table)
    swaps, swapped_blocks = detect_swapped_sides(table, languages, scored_sets)
    warnings = []
    for check_warnings in (
        swaps,
        get_script_warnings(table, languages),
        copies,
        detect_misaligned_blocks(table, swapped_blocks),
    ):
        warnings += check_warnings[:_MAX_WARNINGS_PER_CHECK]
        if len(check_warnings) > _MAX_WARNINGS_PER_CHECK:
            warnings.append(
                f"{len(check_warnings) - _MAX_WARNINGS_PER_CHECK:,} more warnings like the last are not shown."
            )
    return warnings
