"""The meaning of one column heading: a language, a role, or both."""

import re

from dragoman.pre_processor.formats.base import ReadOptions
from dragoman.pre_processor.formats.labels import parse_label_language
from dragoman.utils.languages import compute_tag_distance

_MAX_HEADING_LENGTH = 100
_ROLE_WORDS = {
    "source": """source src orig original input msgid quelle quelltext ausgangstext ausgangssprache
        quellsprache originaltext origen fuente origem fonte origine originale sorgente bron brontekst
        källa källtext kilde lähde źródło oryginał zdroj originál forrás sursă kaynak оригинал источник
        исходный оригінал πηγή المصدر מקור 原文 源文本 源语言 원문""",
    "target": """target tgt trg translation translated output reference ref msgstr rendering entsprechung
        ziel zieltext zielsprache übersetzung uebersetzung cible traduction destino traducción traduccion
        tradução alvo traduzione destinazione doel doeltekst vertaling mål måltext översättning
        oversættelse oversettelse käännös tłumaczenie překlad preklad fordítás traducere çeviri hedef
        terjemahan перевод переклад μετάφραση الترجمة ترجمة ترجمه תרגום अनुवाद 译文 譯文 翻译 翻譯 目标语言
        訳文 翻訳 번역 번역문""",
}
_ROLES = {word.casefold(): role for role, words in _ROLE_WORDS.items() for word in words.split()}
_GENERIC_WORDS = frozenset(
    "text sentence segment string phrase term begriff satz texte texto testo tekst текст".split()  # noqa: SIM905
)
# As in sentence1 and sentence2, "Column A" and "Column B", or L1 and L2.
_NUMBERED_HEADING = re.compile(
    r"(?:l|lang|language|col|column|field|side|sent|sentence|text)(?:[ _]?([12])|[ _]([ab]))"
)


def parse_heading(text: str, options: ReadOptions) -> tuple[str | None, str | None]:
    """The language and the role in a heading such as "de", "German (Austria)", "text_de" or "Source (en-US)"."""
    if len(text) > _MAX_HEADING_LENGTH:
        return None, None
    if language := parse_label_language(text, options):
        return language, None
    if role := _ROLES.get(text.casefold()):
        return None, role
    if numbered := _NUMBERED_HEADING.fullmatch(text.casefold()):
        return None, "first" if (numbered[1] or numbered[2]) in "1a" else "second"
    words = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z]{3})(?=[A-Z][a-z])", " ", text))
    other_words = [word for word in words if word.casefold() not in _ROLES and word.casefold() not in _GENERIC_WORDS]
    role = next((_ROLES[word.casefold()] for word in words if word.casefold() in _ROLES), None)
    if not other_words:
        return None, role or ("text" if words else None)
    if len(other_words) < len(words):
        language = parse_label_language("_".join(other_words), options) or parse_label_language(
            " ".join(other_words), options
        )
    elif bracketed := re.fullmatch(r"([^(\[]+)[(\[]([^)\]]+)[)\]]", text):
        outside, inside = (parse_label_language(part.strip(), options) for part in bracketed.groups())
        language = inside if outside and inside and compute_tag_distance(outside, inside) is not None else outside
    return (language, role) if language else (None, None)
