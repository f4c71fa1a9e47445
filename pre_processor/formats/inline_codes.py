"""The text of a TMX or XLIFF segment: formatting codes are removed, and codes that stand for variables are kept."""

import html
import re
from collections.abc import Iterator

from lxml import etree

from dragoman.pre_processor.formats.markup import Element, get_local_name

# These hold or stand for the original document's own markup. Other elements, such as g, hi and pc, wrap real text.
_PAIRED_CODES = frozenset(("bpt", "ept", "it", "bx", "ex", "sc", "ec", "sm", "em"))
_STANDALONE_CODES = frozenset(("ph", "x", "ut", "cp"))
# XML cannot hold this character, so it can mark the position of a standalone code.
_CODE = "\0"
# A standalone code between words is a line break, a tab or an image. Chinese and Japanese need no space for it.
_CODE_BETWEEN_WORDS = re.compile(r"(?<=[\w.,;:!?)])(?<![\u2e80-\u9fff])\0+(?=\w)")
_CODE_BEFORE_PUNCTUATION = re.compile(r" \0+(?=[.,])")
_SPACES = re.compile(r"[ \t\r\n]+")
_VARIABLE = re.compile(r"%[^\s<>]+|[$#]?\{[^\\<>]+\}|\$[\w(][^\s<>]*")
_VARIABLE_TYPE = re.compile(r"\b(?:var|variable|placeholder|param|parameter)\b", re.IGNORECASE)
# Angular's ids for an expression.
_VARIABLE_ID = re.compile(r"(?:INTERPOLATION|PH|ICU)(?:_\d+)?")
_BEFORE_WORD = re.compile(r"""[\w,:] $|[("'„“«]$""")
_MEMOQ_VALUE = re.compile(r'<mq:rxt\b.*\sval="([^"]*)"')
_MEMOQ_CHANGE_TYPE = "{MQXliff}tctype"
# Phrase writes its codes as text: {1>bold<1} and {2}.
_PHRASE_PAIRED_CODE = re.compile(r"\{(?:\d+|[biu_^]{1,4})>|<(?:\d+|[biu_^]{1,4})\}")
_PHRASE_STANDALONE_CODE = re.compile(r"\{(\d+|j)\}")


def extract_text(segment: Element | None) -> str:
    if segment is None:
        return ""
    return _remove_code_marks("".join(_iterate_pieces(segment)) if len(segment) else segment.text or "")


def remove_phrase_codes(text: str, unit: Element) -> str:
    def replace_code(code: re.Match[str]) -> str:
        content = unit.findtext(f"{{*}}tunit-metadata/{{*}}mark[@id='{code[1]}']/{{*}}content") or ""
        return content if _VARIABLE.fullmatch(content) else _CODE

    return _remove_code_marks(_PHRASE_STANDALONE_CODE.sub(replace_code, _PHRASE_PAIRED_CODE.sub("", text)))


def _remove_code_marks(text: str) -> str:
    if _CODE in text:
        text = _CODE_BEFORE_PUNCTUATION.sub("", _CODE_BETWEEN_WORDS.sub(" ", text)).replace(_CODE, "")
    return _SPACES.sub(" ", text) if "  " in text or "\n" in text or "\t" in text or "\r" in text else text


def _iterate_pieces(segment: Element) -> Iterator[str]:
    walker = etree.iterwalk(segment, events=("start", "end"))
    source_codes = _index_source_codes(segment)
    for event, element in walker:
        name = get_local_name(element)
        if event == "end":
            yield "" if element is segment else element.tail or ""
        elif name in _PAIRED_CODES or _is_tracked_deletion(element):
            walker.skip_subtree()
        elif name in _STANDALONE_CODES:
            walker.skip_subtree()
            counterpart = None if element.text else source_codes.get(element.get("id"))
            variable = _get_variable(element) or _get_variable(counterpart)
            yield variable or _build_placeholder(element if counterpart is None else counterpart) or _CODE
        else:
            yield element.text or ""


def _is_tracked_deletion(element: Element) -> bool:
    return element.get("mtype") == "x-sdl-deleted" or element.get(_MEMOQ_CHANGE_TYPE) == "del"


def _get_variable(code: Element | None) -> str | None:
    """The text that a standalone code stands for, unless that is markup."""
    if code is None:
        return None
    content = code.text or ""
    if memoq_value := _MEMOQ_VALUE.match(content):
        content = html.unescape(memoq_value[1])
    elif data_id := code.get("dataRef"):
        entries = (data for unit in code.iterancestors("{*}unit") for data in unit.iterfind("{*}originalData/{*}data"))
        content = next((data.text or "" for data in entries if data.get("id") == data_id), "")
    display_text = code.get("disp", "")
    if variable := next(filter(_VARIABLE.fullmatch, (content.strip(), display_text)), None):
        return variable
    # Angular writes a name such as LINE_BREAK to equiv, and the markup to disp.
    equivalent = code.get("equiv-text") or code.get("equiv")
    return equivalent if equivalent and "<" not in equivalent + display_text else None


def _build_placeholder(code: Element) -> str | None:
    """`{id}` for a code that has no text of its own, if its type, id or position shows that it is a variable."""
    identifier = code.get("id") or code.get("x")
    if not identifier:
        return None
    code_type = code.get("ctype") or code.get("subType") or code.get("type") or ""
    is_opaque = not (code_type or code.text or any(map(code.get, ("dataRef", "disp", "equiv", "equiv-text"))))
    if _VARIABLE_TYPE.search(code_type) or (is_opaque and (_VARIABLE_ID.fullmatch(identifier) or _is_word(code))):
        return "{" + re.sub(r"\W", "_", identifier, flags=re.ASCII) + "}"
    return None


def _is_word(code: Element) -> bool:
    """Whether `code` takes the position of a word. A line break or an anchor adjoins a word or follows a sentence."""
    previous = code.getprevious()
    before, after = (code.getparent().text if previous is None else previous.tail) or "", code.tail or ""
    if previous is None and not before:
        return after.startswith(" ")
    return bool(_BEFORE_WORD.search(before[-2:])) and not after[:1].isalnum()


def _index_source_codes(segment: Element) -> dict[str, Element]:
    """A code in the target may carry only the id of its counterpart in the source."""
    source = segment.getparent().find("{*}source") if get_local_name(segment) == "target" else None
    codes = () if source is None else source.iter("{*}x", "{*}ph")
    return {code.get("id", ""): code for code in codes}
