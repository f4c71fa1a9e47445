"""Detects targets that are copies of their source. Names, short labels and isolated copies are tolerated."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dragoman.pre_processor.corpus.diagnostics.blocks import find_blocks
from dragoman.pre_processor.corpus.table import PairTable

# Three words in a row, or a clause in a script without spaces.
_PROSE = r"\pL\pM*,? \pL[\pL\pM']*,? \pL|[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]{8}"
_MIN_BLOCK_ROWS = 5
_MIN_SCATTERED_COUNT = 3
_MIN_SCATTERED_RATIO = 0.005


def detect_copied_targets(table: PairTable) -> list[str]:
    evidence = np.concatenate([_compute_copy_evidence(batch) for batch in table.iter_batches()])
    blocks = find_blocks(table, evidence, _MIN_BLOCK_ROWS)
    warnings = [
        f"{block.format_location(table)} look untranslated: the targets are copies of the sources." for block in blocks
    ]
    for block in blocks:
        evidence[block.start : block.stop] = 0
    rows = np.flatnonzero(evidence > 0)
    if len(rows) >= max(_MIN_SCATTERED_COUNT, _MIN_SCATTERED_RATIO * len(table)):
        first = table.get_pair(rows[0])
        warnings.append(
            f"{len(rows):,} scattered targets are untranslated copies of their sources, the first at {first.file} "
            f"line {first.line}."
        )
    return warnings


def _compute_copy_evidence(batch: pa.RecordBatch) -> np.ndarray:
    """1 for copied prose, 0 for other copies, and a negative number for translations."""
    is_copy = pc.equal(batch["source"], batch["target"])
    evidence = np.full(len(batch), -2, dtype=np.int8)
    evidence[np.array(is_copy)] = np.array(pc.match_substring_regex(batch["source"].filter(is_copy), _PROSE))
    return evidence
