"""WMT test sets: the SGML files used until 2020 (IWSLT's too), and the XML files used since."""

__lazy_modules__ = ["html", "dragoman.pre_processor.formats.markup"]

import html
import io
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import IO, Literal, NamedTuple

import dragoman.pre_processor.formats.markup as markup
from dragoman.pre_processor.formats.base import Corpus, Pair, ReadOptions, SkipCallback, join_lines
from dragoman.pre_processor.formats.memory import ALTERNATIVE, Unit, create_bilingual_unit, open_memory
from dragoman.pre_processor.formats.text import InputFile, check_encoding, check_length
from dragoman.utils.errors import UserError

Role = Literal["source", "reference", "hypothesis"]
SegmentId = tuple[str, str]
"""The ids of the document and of the segment."""

SGML_ROOTS = ("srcset", "refset", "tstset", "mteval")
_XML_TAGS: dict[Role, str] = {"source": "src", "reference": "ref", "hypothesis": "hyp"}
_ROOT_TAG = re.compile(r"(?:\s++|<\?[^>]*+>|<!--.*?-->|<![^>]*+>)*+<([\w:.-]+)[\s>/]", re.DOTALL)
_SGML_TAG = re.compile(r"""<(/?)(srcset|refset|tstset|doc|seg)((?:\s(?:"[^"<]*+"|[^<>])*+)?)>""", re.IGNORECASE)
_ATTRIBUTE = re.compile(r"""(\w+)\s*=\s*(?:"([^"]*)"|'([^']*)'|([^\s/]+))""")
# The SGML files also hold bare ampersands, and html.unescape alone would rewrite the "&copy=1" of a URL.
_ENTITY = re.compile(r"&(?:amp|lt|gt|quot|apos|#\d{1,7}|#x[\da-fA-F]{1,6});")


class Segment(NamedTuple):
    line: int
    text: str


SegmentSets = dict[str, dict[SegmentId, Segment]]
"""Segments in file order, by the name of the translator or system."""


class _BufferedFile(InputFile):
    def __init__(self, name: str, lines: Sequence[str]) -> None:
        super().__init__(name, "utf-8")
        self._content = "\n".join(lines).encode(errors="replace")

    def open_stored(self) -> IO[bytes]:
        return io.BufferedReader(io.BytesIO(self._content))


def read_segment_sets(path: Path, encoding: str | None, role: Role) -> SegmentSets | None:
    """None for a pipe, or a file that is not WMT SGML or XML. An SGML file has one side, used for any `role`."""
    check_encoding(encoding)
    # Detection would consume the start of a pipe.
    return _parse_file(InputFile(path, encoding), role) if path.is_file() else None


def parse_segment_sets(lines: Sequence[str], name: str, role: Role) -> SegmentSets | None:
    """None unless `lines` are WMT SGML or XML. It takes lines because a pipe can be read only once."""
    return _parse_file(_BufferedFile(name, lines), role)


def _parse_file(file: InputFile, role: Role) -> SegmentSets | None:
    root_tag = read_root_tag(file)
    if root_tag in SGML_ROOTS:
        return parse_sgml(file)
    return _parse_xml(file, role) if root_tag == "dataset" else None


def read_root_tag(file: InputFile) -> str | None:
    """The lower-case name of the first element, or None if the text does not start with markup."""
    match = _ROOT_TAG.match(next(file.read_blocks(), ""))
    return match[1].lower() if match else None


def is_sgml(file: InputFile) -> bool:
    return read_root_tag(file) in SGML_ROOTS


def is_source_set(file: InputFile) -> bool:
    tag = _SGML_TAG.search(next(file.read_blocks(), ""))
    return is_sgml(file) and tag is not None and tag[2].lower() == "srcset"


def parse_sgml(file: InputFile) -> SegmentSets:
    """These files are not well-formed: `&` and `<` may be unescaped, and attribute values unquoted."""
    content = "\n".join(file.iter_lines())
    segment_sets: SegmentSets = defaultdict(dict)
    attributes: dict[str, str] = {}
    open_tag, line, line_offset, side = None, 1, 0, None
    for tag in _SGML_TAG.finditer(content):
        is_end_tag, name = bool(tag[1]), tag[2].lower()
        if open_tag and not (is_end_tag and name == "seg"):
            break
        if not is_end_tag:
            line, line_offset = line + content.count("\n", line_offset, tag.start()), tag.start()
            attributes |= {f"{name}.{key.lower()}": "".join(value) for key, *value in _ATTRIBUTE.findall(tag[3])}
            if name.endswith("set"):
                if side not in (None, name):
                    raise UserError(f"{file.name}, line {line}: <{name}> follows <{side}>. Give one file for each.")
                side = name
        if name != "seg" or (is_end_tag and not open_tag):
            continue
        if not is_end_tag and not tag[3].endswith("/"):
            open_tag = tag
            continue
        text = content[open_tag.end() : tag.start()] if open_tag else ""
        check_length(text, file.name, line)
        set_name = next(filter(None, map(attributes.get, ("refset.refid", "tstset.sysid", "doc.sysid"))), "")
        segments = segment_sets[set_name]
        segment_id = attributes.get("doc.docid", ""), attributes.pop("seg.id", str(len(segments) + 1))
        _add_segment(segments, segment_id, Segment(line, join_lines(_ENTITY.sub(_unescape_entity, text))))
        open_tag = None
    if open_tag:
        raise UserError(f"{file.name}, line {line}: <seg> has no </seg>. Close it, or download the file again.")
    if not segment_sets:
        raise UserError(f"{file.name} has no <seg> elements. Give a test set with segments.")
    return dict(segment_sets)


def read_sgml_pairs(source: InputFile, target: InputFile, skip: SkipCallback) -> Iterator[Pair]:
    """Two SGML files align by id, as they may order their documents differently. Plain text aligns by position."""
    if is_sgml(source) and is_sgml(target):
        (sources, *_), (targets, *alternatives) = parse_sgml(source).values(), parse_sgml(target).values()
    else:
        sources, targets, alternatives = _index_by_order(source), _index_by_order(target), []
    if sources.keys() != targets.keys():
        document_id, segment_id = next(key for key in sources | targets if (key in sources) != (key in targets))
        raise UserError(
            f"{source.name} has {len(sources)} segments and {target.name} has {len(targets)}, and only one of them has "
            f"segment {segment_id}{document_id and f' of document {document_id}'}. Give two files of one test set."
        )
    for key, (line, text) in sources.items():
        yield Pair(text, targets[key].text, source.name, line)
        for alternative in (segments[key] for segments in alternatives if key in segments):
            skip(ALTERNATIVE, Pair(text, alternative.text, target.name, alternative.line))


def _index_by_order(file: InputFile) -> dict[SegmentId, Segment]:
    lines = (Segment(line, text.strip()) for line, text in enumerate(file.iter_lines(), 1))
    segments = next(iter(parse_sgml(file).values())).values() if is_sgml(file) else lines
    return {("", str(index)): segment for index, segment in enumerate(segments, 1)}


def open_wmt_xml(file: InputFile, options: ReadOptions) -> list[Corpus]:
    if not any(document.find("ref") is not None for document in _stream_documents(file)):
        raise UserError(f"{file.name} has no <ref> elements. Give the version of the test set that has references.")
    return open_memory(file, partial(_read_units, file), options, "WMT XML")


def _read_units(file: InputFile) -> Iterator[Unit]:
    for document in _stream_documents(file):
        source, references = document.find("src"), _find_sides(document, "ref")
        labels = [None if side is None else side.get("lang") for side in (source, document.find("ref"))]
        reference_sets = [_read_side(side) for side in references.values()]
        for segment_id, (line, text) in _read_side(source).items():
            targets = [target.text for segments in reference_sets if (target := segments.get(segment_id))]
            for index, target_text in enumerate(list(filter(None, targets)) or [""]):
                yield create_bilingual_unit(line, labels, (text, target_text), ALTERNATIVE if index else None)


def _parse_xml(file: InputFile, role: Role) -> SegmentSets:
    """As in sacreBLEU, a file with references omits the segments that have none."""
    segment_sets: SegmentSets = defaultdict(dict)
    referenced_ids = set()
    for index, document in enumerate(_stream_documents(file)):
        document_id = document.get("id", str(index))
        for name, side in _find_sides(document, _XML_TAGS[role]).items():
            for segment_id, segment in _read_side(side).items():
                _add_segment(segment_sets[name], (document_id, segment_id), segment)
        for side in document.iterfind("ref"):
            referenced_ids |= {(document_id, key) for key, segment in _read_side(side).items() if segment.text}
    if not segment_sets:
        raise UserError(f"{file.name} has no <{_XML_TAGS[role]}> segments. Give a file that holds the {role}.")
    all_ids = dict.fromkeys(key for segments in segment_sets.values() for key in segments)
    kept_ids = [key for key in all_ids if key in referenced_ids or not referenced_ids]
    return {
        name: {key: segments.get(key, Segment(0, "")) for key in kept_ids}
        for name, segments in sorted(segment_sets.items(), key=lambda item: (-len(item[1]), item[0]))
    }


def _stream_documents(file: InputFile) -> "Iterator[markup.Element]":
    """Without the test suites, which are no part of the official scores."""
    return (document for document in markup.stream_elements(file, "doc") if "testsuite" not in document.attrib)


def _find_sides(document: "markup.Element", tag: str) -> "dict[str, markup.Element]":
    sides = {side.get("system" if tag == "hyp" else "translator", ""): side for side in document.iterfind(tag)}
    return dict(sorted(sides.items()))


def _read_side(side: "markup.Element | None") -> dict[str, Segment]:
    segments = () if side is None else side.iter("seg")
    return {
        segment.get("id", str(index)): Segment(segment.sourceline, join_lines("".join(segment.itertext())))
        for index, segment in enumerate(segments, 1)
    }


def _add_segment(segments: dict[SegmentId, Segment], segment_id: SegmentId, segment: Segment) -> None:
    """A repeated id gets a suffix, so that its segments are all kept and align by position."""
    if segment_id in segments:
        segment_id = segment_id[0], f"{segment_id[1]} (segment {len(segments) + 1} of the file)"
    segments[segment_id] = segment


def _unescape_entity(entity: re.Match[str]) -> str:
    return html.unescape(entity[0])
