"""XLIFF 1.2 and 2.0, and the dialects of Trados, memoQ and Phrase."""

from collections.abc import Callable, Iterator
from functools import cache, partial

from dragoman.pre_processor.formats.base import Corpus, ReadOptions
from dragoman.pre_processor.formats.inline_codes import extract_text, remove_phrase_codes
from dragoman.pre_processor.formats.labels import convert_locale, detect_file_language
from dragoman.pre_processor.formats.markup import XML_LANG, Element, get_local_name, stream_elements
from dragoman.pre_processor.formats.memory import FUZZY, UNTRANSLATED, Unit, create_bilingual_unit, open_memory
from dragoman.pre_processor.formats.text import InputFile

_NOT_TO_TRANSLATE = "not to be translated"
_NOT_EQUIVALENT = "not equivalent"
_GETTEXT_HEADER = "gettext header"
_STATES = {"new": UNTRANSLATED, "needs-translation": UNTRANSLATED, "needs-adaptation": FUZZY, "needs-l10n": FUZZY}
_UNCONFIRMED_QUALIFIER_PREFIXES = ("mt-suggestion", "tm-suggestion", "leveraged-mt", "rejected-")
_UNCONFIRMED_IN_TRADOS = ("Draft", "RejectedTranslation", "RejectedSignOff")
# Ackknowledged is memoQ's own spelling.
_CONFIRMED_IN_MEMOQ = ("ManuallyConfirmed", "Reviewer1Confirmed", "Reviewer2Confirmed", "Proofread", "Ackknowledged")
_MEMOQ_STATUS = "{MQXliff}status"
_PHRASE_CONFIRMED = "{http://www.memsource.com/mxlf/2.0}confirmed"

Segment = tuple[Element, Element | None, str | None]
"""The source, the target, and the reason to skip them."""


def open_xliff(file: InputFile, options: ReadOptions) -> list[Corpus]:
    uses_states = cache(partial(_has_confirmed_segment, file))
    read_units = partial(_read_units, file, detect_file_language(file.path, options), uses_states)
    return open_memory(file, read_units, options, "XLIFF")


def _has_confirmed_segment(file: InputFile) -> bool:
    return any(
        segment.get("state", "initial") != "initial" for unit in stream_elements(file, "unit") for segment in unit
    )


def _read_units(file: InputFile, language_in_name: str | None, uses_states: Callable[[], bool]) -> Iterator[Unit]:
    parent = None
    inherited: dict[str, str] = {}
    for unit in stream_elements(file, "trans-unit", "unit"):
        if unit.getparent() is not parent:
            parent, inherited = unit.getparent(), _collect_inherited_attributes(unit)
        unit_reason = None
        if unit.get("translate", inherited.get("translate")) == "no":
            unit_reason = _NOT_TO_TRANSLATE
        elif "x-gettext-domain-header" in (unit.get("restype"), inherited.get("restype")):
            unit_reason = _GETTEXT_HEADER
        source_label = inherited.get("source-language") or inherited.get("srcLang") or ""
        target_label = inherited.get("target-language") or inherited.get("trgLang") or _get_target_label(unit)
        labels = convert_locale(source_label), convert_locale(target_label) or language_in_name
        is_version_2 = get_local_name(unit) == "unit"
        segments = _read_version_2_segments(unit, uses_states) if is_version_2 else _read_version_1_segments(unit)
        for source, target, reason in segments:
            texts = [extract_text(source), extract_text(target)]
            if unit.get(_PHRASE_CONFIRMED) is not None:
                texts = [remove_phrase_codes(text, unit) for text in texts]
            if reason == FUZZY and not texts[1].strip():
                reason = UNTRANSLATED
            yield create_bilingual_unit(source.sourceline, labels, texts, unit_reason or reason)


def _collect_inherited_attributes(unit: Element) -> dict[str, str]:
    ancestors = reversed(list(unit.iterancestors()))
    return {name: value for ancestor in ancestors for name, value in ancestor.items() if value}


def _get_target_label(unit: Element) -> str:
    target = unit.find("{*}target")
    return "" if target is None else target.get(XML_LANG, "")


def _read_version_1_segments(unit: Element) -> Iterator[Segment]:
    """Only direct children count, which excludes the suggestions in alt-trans."""
    source, target = unit.find("{*}source"), unit.find("{*}target")
    reason = _get_skip_reason(unit, target)
    sources, targets = _index_marked_segments(unit.find("{*}seg-source")), _index_marked_segments(target)
    if sources and (targets or not extract_text(target).strip()):
        draft_ids = {seg.get("id") for seg in unit.iterfind("{*}seg-defs/{*}seg") if _is_trados_draft(seg)}
        for segment_id, segment in sources.items():
            # Trados escapes the space in the number of a split segment in `mid`, but not in `id`.
            yield segment, targets.get(segment_id), FUZZY if segment_id.replace("_x0020_", " ") in draft_ids else reason
    elif source is not None:
        yield source, target, reason


def _index_marked_segments(side: Element | None) -> dict[str, Element]:
    marks = () if side is None else side.iter("{*}mrk")
    return {mark.get("mid", ""): mark for mark in marks if mark.get("mtype") == "seg"}


def _is_trados_draft(definition: Element) -> bool:
    if confirmation_level := definition.get("conf"):
        return confirmation_level in _UNCONFIRMED_IN_TRADOS
    origin = definition.get("origin")
    return origin in ("mt", "nmt", "source") or (origin == "tm" and definition.get("percent", "100") != "100")


def _get_skip_reason(unit: Element, target: Element | None) -> str | None:
    if target is None:
        return None
    if "no" in (target.get("equiv-trans"), unit.get("equiv-trans")):
        return _NOT_EQUIVALENT
    memoq_status = unit.get(_MEMOQ_STATUS)
    if (memoq_status and memoq_status not in _CONFIRMED_IN_MEMOQ) or unit.get(_PHRASE_CONFIRMED) in ("0", "false"):
        return FUZZY
    state, qualifier = target.get("state", ""), target.get("state-qualifier", "")
    if unit.get("approved") == "yes" or state in ("final", "signed-off"):
        return None
    is_unconfirmed = (
        qualifier.startswith(_UNCONFIRMED_QUALIFIER_PREFIXES)
        or (qualifier == "fuzzy-match" and state != "translated")
        or (unit.get("approved") == "no" and state.startswith("needs-review"))
    )
    return _STATES.get(state) or (FUZZY if is_unconfirmed else None)


def _read_version_2_segments(unit: Element, uses_states: Callable[[], bool]) -> Iterator[Segment]:
    """The default state is `initial`, but a tool that tracks no states omits it from finished translations too."""
    for segment in unit.iterfind("{*}segment"):
        source, target = segment.find("{*}source"), segment.find("{*}target")
        if source is None:
            continue
        state = segment.get("state")
        if state not in (None, "initial"):
            yield source, target, None
        elif extract_text(source) == extract_text(target):
            # Tools fill a new segment's target with a copy of its source.
            yield source, target, UNTRANSLATED
        else:
            yield source, target, FUZZY if state or uses_states() else None
