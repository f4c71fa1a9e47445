"""Reads `--hypotheses` and `--references`: plain text with one segment per line, or WMT's SGM and XML."""

from dataclasses import dataclass
from pathlib import Path

from dragoman.pre_processor.formats.base import Corpus
from dragoman.pre_processor.formats.text import read_lines
from dragoman.pre_processor.formats.wmt import Role, SegmentId, parse_segment_sets, read_segment_sets
from dragoman.utils.errors import UserError
from dragoman.utils.logging import logger

_WMT_SUFFIXES = {".sgm", ".sgml", ".xml"}


@dataclass(frozen=True)
class SegmentFile:
    path: str
    texts: dict[str, list[str]]  # by the name of the system or reference; a WMT file may hold several
    segment_ids: list[SegmentId] | None = None

    def __len__(self) -> int:
        return len(next(iter(self.texts.values())))

    def order_by_ids(self, expected_ids: list[SegmentId] | None, origin: str) -> dict[str, list[str]]:
        """WMT files may order their documents differently. Without ids on both sides, the file order stays."""
        if not (self.segment_ids and expected_ids):
            return self.texts
        indices = _find_indices(self.segment_ids, expected_ids, self.path, origin)
        return {name: [lines[index] for index in indices] for name, lines in self.texts.items()}


def read_segment_file(path: str, encoding: str | None, role: Role) -> SegmentFile:
    file_path = Path(path).expanduser()
    # A regular file is streamed, and XML declares its own encoding. A pipe can be read only once.
    if (segment_sets := read_segment_sets(file_path, encoding, role)) is None:
        lines = list(read_lines(file_path, encoding))
        if (segment_sets := parse_segment_sets(lines, path, role)) is None:
            return SegmentFile(path, {path: [line.strip() for line in lines]})
    first_set = next(iter(segment_sets.values()))
    texts = {}
    for set_name, segments in segment_sets.items():
        name = f"{path}:{set_name}" if len(segment_sets) > 1 else path
        lines = [segments[key].text if key in segments else "" for key in first_set]
        is_partial = any(segment.text and not line for segment, line in zip(first_set.values(), lines, strict=True))
        if role == "reference" and is_partial:
            logger.info(f"The reference {name} covers only some segments, and is not used.")
        elif segments.keys() != first_set.keys():
            raise UserError(f"{name} has other segments than the first system of its file. Give one file for each.")
        else:
            texts[name] = lines
    return SegmentFile(path, texts, list(first_set))


def read_source_ids(corpora: list[Corpus], encoding: str | None) -> list[SegmentId] | None:
    """Return the segment ids of a validation or test set that is one WMT test set, else None."""
    path = corpora[0].files[0].path if len(corpora) == 1 and corpora[0].files else None
    if path is None or not _WMT_SUFFIXES.intersection(map(str.lower, path.suffixes)):
        return None
    segment_sets = read_segment_sets(path, encoding, "source")
    return list(next(iter(segment_sets.values()))) if segment_sets else None


def _find_indices(segment_ids: list[SegmentId], expected_ids: list[SegmentId], path: str, origin: str) -> list[int]:
    index_by_id = {segment_id: index for index, segment_id in enumerate(segment_ids)}
    if missing_id := next((key for key in expected_ids if key not in index_by_id), None):
        raise UserError(
            f"{path} lacks segment {missing_id[1]} of document {missing_id[0]}, which {origin} has. "
            "Give files of the same test set."
        )
    return [index_by_id[key] for key in expected_ids]
