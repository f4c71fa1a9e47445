"""Statistics of reading and cleaning a corpus, and their text forms."""

from dataclasses import asdict, dataclass, field
from itertools import islice
from typing import Any

DROP_REASONS = {
    "empty": "with an empty side",
    "duplicate": "repeated exactly",
    "overlap": "with a source that is in the validation or test set",
    "length_ratio": "with an extreme length ratio",
    "held_out_source": "with the source of a held-out pair",
    "too_long": "over --max_input_length or --max_target_length",
}

_MAX_SUMMARY_NOTES = 8
_MAX_LISTED_CHARACTERS = 20
_EXAMPLE_WIDTH = 100
_BAR_WIDTH = 24


@dataclass
class CorpusStatistics:
    """`read` is the sum of `kept`, `held_out`, `unused` (excluded by a flag) and the `dropped` counts."""

    read: int
    kept: int
    held_out: int
    unused: int
    dropped: dict[str, int]
    examples: dict[str, list[dict[str, Any]]]
    skipped: dict[str, int] = field(default_factory=dict)  # entries that are not pairs, such as fuzzy ones
    notes: list[str] = field(default_factory=list)  # the encoding and columns chosen for each file
    warnings: list[str] = field(default_factory=list)
    missing_characters: dict[str, int] = field(default_factory=dict)  # before any repair, most frequent first
    added_tokens: int = 0
    removed_tokens: int = 0
    unused_by: str = "--n_samples"
    histogram: list[dict[str, int]] = field(default_factory=list)  # {from, to, source, target}, in tokens

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def format_summary(self) -> list[str]:
        """The lines shown before training."""
        return [
            *self.notes[:_MAX_SUMMARY_NOTES],
            self._format_counts(),
            *self.format_losses(),
            *self._format_warnings(),
        ]

    def format_report(self) -> list[str]:
        lines = [*self.notes, self._format_counts()]
        headings = {reason: f"Dropped {count:,} {DROP_REASONS[reason]}:" for reason, count in self.dropped.items()}
        headings |= {kind: f"Skipped {count:,} {kind}:" for kind, count in self.skipped.items()}
        for reason, heading in headings.items():
            lines += ["", heading]
            for example in self.examples.get(reason, []):
                lines.append(f"  {example['file']} line {example['line']}")
                lines += [
                    f"    {side}: {_escape_unprintable(example[side], _EXAMPLE_WIDTH)}" for side in ("source", "target")
                ]
        lines += [*self._format_histogram(), "", *self._format_warnings()]
        if not self.warnings:
            lines.append("No sign of swapped sides, another script, untranslated copies or shifted lines.")
        return lines

    def format_losses(self) -> list[str]:
        parts = {
            "Dropped": [f"{count:,} {DROP_REASONS[reason]}" for reason, count in self.dropped.items()],
            "Skipped entries": [f"{count:,} {kind}" for kind, count in self.skipped.items()],
        }
        return [f"{heading}: {'; '.join(counts)}." for heading, counts in parts.items() if counts]

    def _format_counts(self) -> str:
        parts = [f"{self.read:,} read", f"{self.kept:,} kept", f"{sum(self.dropped.values()):,} dropped"]
        if self.held_out:
            parts.append(f"{self.held_out:,} held out for validation")
        if self.unused:
            parts.append(f"{self.unused:,} left out by {self.unused_by}")
        return f"Training pairs: {', '.join(parts)}."

    def _format_warnings(self) -> list[str]:
        lines = []
        if missing := self.missing_characters:
            escaped = " ".join(
                _escape_unprintable(character, 1) for character in islice(missing, _MAX_LISTED_CHARACTERS)
            )
            suffix = (
                f" and {len(missing) - _MAX_LISTED_CHARACTERS:,} more" if len(missing) > _MAX_LISTED_CHARACTERS else ""
            )
            lines.append(f"Characters the model lacks: {escaped}{suffix}")
        if self.added_tokens:
            lines.append(f"Tokens that training adds to the vocabulary: {self.added_tokens:,}.")
        if self.removed_tokens:
            lines.append(f"Tokens that --trim_vocab removes: {self.removed_tokens:,}.")
        return lines + [f"Warning: {warning}" for warning in self.warnings]

    def _format_histogram(self) -> list[str]:
        if not self.histogram:
            return []
        max_count = max(max(row["source"], row["target"]) for row in self.histogram)
        lines = ["", f"{'Tokens':>9} {'Sources':>10} {'':{_BAR_WIDTH}} {'Targets':>10}"]
        for row in self.histogram:
            bars = [
                f"{row[side]:>10,} {'#' * -(-row[side] * _BAR_WIDTH // max_count):{_BAR_WIDTH}}"
                for side in ("source", "target")
            ]
            lines.append(f"{row['from']:>4}-{row['to']:<4} {' '.join(bars)}".rstrip())
        return lines


def _escape_unprintable(text: str, width: int) -> str:
    """Control characters in a corpus must not act on the terminal."""
    escaped = "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text[:width])
    return escaped + ("..." if len(text) > width else "")
