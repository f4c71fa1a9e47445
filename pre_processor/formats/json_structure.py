"""Scans a JSON document without building its values: the nesting depth, and the keys that hold lists of records."""

from array import array
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import accumulate

import ijson

from dragoman.pre_processor.formats.text import InputFile
from dragoman.utils.errors import UserError

MAX_NESTING_DEPTH = 100
MAX_RECORD_BYTES = 10_000_000
MAX_RECORD_LISTS = 20
_NON_STRUCTURAL_BYTES = bytes(set(range(256)) - set(b'"[]{}'))
_DEPTH_CHANGES = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")


def check_structure(blocks: Iterable[str], location: str, record_depth: int = MAX_NESTING_DEPTH) -> Iterator[bytes]:
    """Yields `blocks` as UTF-8, and limits the nesting depth and the size of each value inside `record_depth` brackets.

    ijson has neither limit, and its memory grows with the square of the depth.
    """
    depths, record_size = [0], 0
    for block, brackets in _extract_brackets(blocks):
        depths = _accumulate_depths(brackets, depths[-1])
        if max(depths) > MAX_NESTING_DEPTH:
            raise UserError(
                f"{location}: JSON is nested past the limit of {MAX_NESTING_DEPTH} levels. Give flat records."
            )
        record_size = record_size + len(block) if min(depths) > record_depth else 0
        if record_size > MAX_RECORD_BYTES:
            raise UserError(
                f"{location}: a record exceeds the limit of {MAX_RECORD_BYTES // 1_000_000} MB. "
                "Give one pair in each record."
            )
        yield block


def find_record_lists(file: InputFile) -> list[str]:
    """The ijson prefixes of the outermost lists of objects or lists. Empty if there are several top-level objects.

    The search stops once it has found more than `MAX_RECORD_LISTS`.
    """
    prefixes: dict[str, None] = {}
    events = ijson.sendable_list()
    parser = ijson.parse_coro(events, multiple_values=True)
    item_prefix, object_count = None, 0
    has_several_lists = _has_several_outer_lists(file)
    for block in check_structure(file.read_blocks(), file.name):
        # Reading the records reports the error.
        with suppress(ijson.JSONError, UnicodeDecodeError, StopIteration):
            parser.send(block)
        for prefix, event, _ in events:
            if item_prefix is None:
                if event == "start_array":
                    item_prefix = f"{prefix}.item"
                elif event == "start_map" and not prefix and (object_count := object_count + 1) > 1:
                    return []
            elif prefix == item_prefix:
                if event in ("start_map", "start_array"):
                    prefixes[item_prefix] = None
            elif event == "end_array" and len(prefix) < len(item_prefix):
                item_prefix = None
        events.clear()
        if len(prefixes) > (MAX_RECORD_LISTS if has_several_lists else 0):
            break
    return list(prefixes)


def _has_several_outer_lists(file: InputFile) -> bool:
    """Much faster than parsing the document."""
    depths, list_count = [0], 0
    for _, brackets in _extract_brackets(file.read_blocks()):
        depths = _accumulate_depths(brackets.translate(None, b"{}"), depths[-1])
        list_count += depths[1:].count(0)
        if list_count > 1 or max(depths) > MAX_NESTING_DEPTH:
            return True
    return False


def _extract_brackets(blocks: Iterable[str]) -> Iterator[tuple[bytes, bytes]]:
    """Each block as UTF-8, and its brackets and braces that are outside strings."""
    is_in_string, open_escape = False, b""
    for block in map(str.encode, filter(None, blocks)):
        unescaped = (open_escape + block).replace(b"\\\\", b"").replace(b'\\"', b"")
        open_escape = b"\\" if unescaped.endswith(b"\\") else b""
        # Removing adjacent quotes changes no parity, and leaves few spans.
        spans = unescaped.translate(None, _NON_STRUCTURAL_BYTES).replace(b'""', b"").split(b'"')
        yield block, b"".join(spans[is_in_string::2])
        is_in_string ^= len(spans) % 2 == 0


def _accumulate_depths(brackets: bytes, initial_depth: int) -> list[int]:
    return list(accumulate(array("b", brackets.translate(_DEPTH_CHANGES)), initial=initial_depth))
