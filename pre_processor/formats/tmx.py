"""TMX translation memories."""

from collections.abc import Iterator
from functools import partial

from dragoman.pre_processor.formats.base import Corpus, ReadOptions
from dragoman.pre_processor.formats.inline_codes import extract_text
from dragoman.pre_processor.formats.markup import XML_LANG, stream_elements
from dragoman.pre_processor.formats.memory import Unit, open_memory
from dragoman.pre_processor.formats.text import InputFile
from dragoman.utils.languages import compute_tag_distance


def open_tmx(file: InputFile, options: ReadOptions) -> list[Corpus]:
    return open_memory(file, partial(_read_units, file), options, "TMX")


def _read_units(file: InputFile) -> Iterator[Unit]:
    default_source_label = ""
    for element in stream_elements(file, "header", "tu"):
        if element.tag.endswith("header"):
            default_source_label = element.get("srclang", "")
            continue
        texts: dict[str, str] = {}
        alternatives = []
        for variant in element.iterchildren("{*}tuv"):
            # TMX 1.1 has lang where later versions have xml:lang.
            label = variant.get(XML_LANG) or variant.get("lang") or ""
            text = extract_text(next(variant.iterchildren("{*}seg"), None))
            if not texts.get(label):
                texts[label] = text
            elif text:
                alternatives.append((label, text))
        source_label = element.get("srclang") or default_source_label
        if texts and next(iter(texts)) != source_label:
            texts = dict(sorted(texts.items(), key=lambda item: _rank_label(item[0], source_label)))
        yield Unit(element.sourceline, texts, None, alternatives)


def _rank_label(label: str, source_label: str) -> tuple[bool, int]:
    tag_distance = compute_tag_distance(source_label, label)
    return tag_distance is None, tag_distance or 0
