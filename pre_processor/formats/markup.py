"""The streaming XML parser. It loads nothing external, and replaces forbidden characters."""

import copy
import re
from collections.abc import Iterator
from typing import Any

from lxml import etree

from dragoman.pre_processor.formats.text import InputFile, is_known_encoding
from dragoman.utils.errors import UserError

XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"

# Trados stores the original document, and a definition of each of its tags, before the first unit.
MAX_UNIT_BYTES = 200_000_000
MAX_UNIT_NODES = 1_000_000
_FEED_SIZE = 1 << 15
_DECLARED_ENCODING = re.compile(rb"""\s*<\?xml[^>]*\sencoding\s*=\s*["']([\w.:-]+)""")
# XML 1.0 forbids these, but exports from Word have them: U+001E is its non-breaking hyphen, U+001F its soft hyphen.
_CONTROL_CHARACTERS = {code: b" " for code in range(32) if chr(code) not in "\t\n\r"} | {0x1E: b"-", 0x1F: b""}
# A raw NUL stays an error, as it marks a damaged file.
_CONTROL_BYTE_TABLE = bytes((_CONTROL_CHARACTERS.get(code) or [code])[0] if code else 0 for code in range(256))
_CHARACTER_REFERENCES = re.compile(rb"(?:&#(?:x[\da-fA-F]{1,6}|\d{1,7});)+")
_FORBIDDEN_REFERENCE = re.compile(rb"&#(?:x0*(?:1?[\da-fA-F]|[dD][89a-fA-F]\w\w)|0*(?:[123]?\d|5[5-7]\d{3}));")

Element = Any


def stream_elements(file: InputFile, *names: str) -> Iterator[Element]:
    """Each complete element with one of these names. Its ancestors keep their attributes; all else is freed."""
    # huge_tree admits the documents that Trados embeds. libxml2 still limits the depth and the expansion of entities.
    parser = etree.XMLPullParser(
        tag=[f"{{*}}{name}" for name in names],
        encoding="utf-8",
        resolve_entities="internal",
        load_dtd=False,
        no_network=True,
        huge_tree=True,
        remove_comments=True,
        remove_pis=True,
    )
    byte_count = node_count = line = 0
    try:
        for block in _read_repaired_blocks(file):
            # A small tree stays in the CPU cache.
            for offset in range(0, len(block), _FEED_SIZE):
                chunk = block[offset : offset + _FEED_SIZE]
                # Upper bounds on the size of the tree, where `=` counts attributes.
                byte_count += len(chunk)
                node_count += chunk.count(b"<") + chunk.count(b"=")
                if byte_count > MAX_UNIT_BYTES or node_count > MAX_UNIT_NODES:
                    raise UserError(
                        f"{file.name}, after line {line or 1}: one unit exceeds the limit of {MAX_UNIT_NODES:,} tags "
                        f"and attributes or {MAX_UNIT_BYTES // 1_000_000} MB. Export it with one segment in each unit."
                    )
                parser.feed(chunk)
                for _, element in parser.read_events():
                    byte_count, node_count, line = 0, 0, element.sourceline
                    yield element
                    _free_element(element)
        parser.close()
        yield from (element for _, element in parser.read_events())
    except etree.XMLSyntaxError as error:
        raise UserError(f"{file.name}, line {error.lineno or 1}: {_describe_error(error)}") from None


def _read_repaired_blocks(file: InputFile) -> Iterator[bytes]:
    """The document as UTF-8, with its forbidden characters replaced."""
    decoded_file = copy.copy(file)
    decoded_file.encoding = file.encoding or _read_declared_encoding(file)
    remainder = b""
    for text in decoded_file.read_blocks():
        block = remainder + text.encode()
        # No character reference spans the end of a tag.
        split_index = block.rfind(b">") + 1 or len(block)
        block, remainder = block[:split_index], block[split_index:]
        if _FORBIDDEN_REFERENCE.search(block):
            block = _CHARACTER_REFERENCES.sub(_repair_references, block)
        yield block.translate(_CONTROL_BYTE_TABLE, b"\x1f")
    yield remainder


def _read_declared_encoding(file: InputFile) -> str | None:
    """None for UTF-16 and UTF-32, which are detected."""
    with file.open() as stream:
        head = stream.read(256)
    if b"\0" in head:
        return None
    declaration = _DECLARED_ENCODING.match(head)
    encoding = declaration[1].decode() if declaration else "utf-8"
    if not is_known_encoding(encoding):
        raise UserError(f"{file.name} declares the unknown encoding {encoding}. Specify --encoding.")
    # An editor that saves a UTF-16 file as UTF-8 leaves the declaration unchanged.
    return encoding if b"<?xml" in "<?xml".encode(encoding) else "utf-8"


def _repair_references(references: re.Match[bytes]) -> bytes:
    """Replaces control characters, and joins the surrogate pairs that .NET and Java tools write as two references."""
    numbers = re.findall(rb"#(x?)(\w+)", references[0])
    codes = [int(digits, 16 if is_hexadecimal else 10) for is_hexadecimal, digits in numbers]
    if max(codes) > 0x10FFFF:
        return references[0]
    text = "".join(map(chr, codes)).encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
    return b"".join(_CONTROL_CHARACTERS.get(code, b"&#%d;" % code) for code in map(ord, text))


def get_local_name(element: Element) -> str:
    return element.tag.rpartition("}")[2]


def _free_element(element: Element) -> None:
    element.clear()
    for node in (element, *element.iterancestors()):
        while node.getprevious() is not None and node.getparent() is not None:
            del node.getparent()[0]


def _describe_error(error: etree.XMLSyntaxError) -> str:
    if "amplification" in error.msg:
        return "its XML entities expand past the limit. Export the memory again, without entities."
    if "depth" in error.msg:
        return "its elements are nested past the limit of 2,048 levels. Export the file again."
    if "ntity" in error.msg and "not defined" in error.msg:
        return f"{error.msg}. Entities are never loaded from other files: write the text in its place."
    problem = " ".join(error.msg.split())
    return f"not valid XML ({problem}). Correct that line, or export the file again."
