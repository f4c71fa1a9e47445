"""Split a text into the sentences that a model translates one by one.

Models trained on sentences drop text from longer lines. A missed split costs less than a false one, which breaks a
sentence's grammar, so an ambiguous full stop splits only in a retry. sentencex only vetoes boundaries: alone, it
splits after list numbers and ordinals and inside markup, and never inside a quotation.
"""

__lazy_modules__ = ["regex", "sentencex"]

import re
import unicodedata
from itertools import pairwise

import regex
import sentencex

from dragoman.pre_processor.transforms.characters import CharacterTable
from dragoman.pre_processor.transforms.spans import Patterns, Span, find_pattern_spans, replace_spans
from dragoman.utils.unicode import get_script

# With the joiner, variation selector, keycap and tag characters of emoji sequences.
_EMOJI = "[\u231a-\u23ff\u2600-\u27bf\u2b00-\u2bff\U0001f000-\U0001faff][\u200d\ufe0f\U000e0020-\U000e007f]*+"
INVISIBLE_CHARACTERS = "\u200b\u200e\u200f\u061c\u2060\ufeff"  # zero-width spaces and direction marks
# The searched text has \x01 for each character of an escaped line break, \x02 for those of an end tag, \x03 for those
# of a start tag, and \x04 for an invisible character.
_GAP = rf"(?:[\s\x01\x04]|{_EMOJI})"
_BREAK = r"[\n\x01]"
_CLOSERS = r"\"'”“’‘»«)\]」』）\x02"
_BOUNDARY = re.compile(
    rf"""
      (?<![.!?…]) (?P<stop>[.!?…]++) (?P<closers>(?:[{_CLOSERS}]|\s»(?=\s))*+) (?P<gap>{_GAP}++)
    | (?<!。) (?P<terminator>。++ | [ཀག][\u0f72-\u0f7d]?(?=\s))  # Tibetan omits the shad after these letters.
      (?: [”’] | [」』](?=\s?[「『]) | (?![」』）]) ) (?:{_GAP}|。)*+
    | (?P<separator>{_BREAK}|{_EMOJI}) {_GAP}*+
    """,
    re.VERBOSE,
)
_ASCII_BOUNDARY_HINT = re.compile(r"[.!?].|[\n\x01]")
_PADDING = re.compile(rf"(?:{_GAP}|[•◦▪‣●►])++")
_HAN_OR_KANA = r"[\u3041-\u30ff\u3400-\u9fff]"
# Terminators that are typed as other punctuation.
_TYPED_TERMINATOR = re.compile(
    rf"""
      ፡፡+ | (?<=[\u1200-\u135a]) \s? ::                             # Ethiopic word spaces or colons
    | (?<=[\u0561-\u0587]) : (?=\s)                                # the Armenian full stop
    | (?<=[\u0386-\u03ce]) [;\u037e] (?=\s)                        # the Greek question mark
    | (?<={_HAN_OR_KANA}) (?:[!?]++|\.) (?!と|って) (?={_HAN_OR_KANA})  # ASCII marks, unless a quotative follows
    """,
    re.VERBOSE,
)
_TIBETAN_SHADS = "།༎"
_BURMESE_COMMA = "၊"
_OPENERS = re.compile(r"[\"'„“‚‘«»「『（(\[¿¡–—\s~_&*#@$€£¥•\x03-]{0,2100}")
_LAST_WORD = re.compile(r"[\w.'’]*$")
_MAX_WORD_LENGTH = 40
_CLAUSE_END = re.compile(r"[,;:.!?]\s+|\s[-–]\s+|—\s*|[，、；：،؛၊፣]\s*")
_SPACE = re.compile(r"\s+")
_MIN_CLAUSE_LENGTH = 20  # characters

# Languages that write "3." for "third" and may follow it with a capital or a number.
_ORDINAL_STOP = re.compile(r"bs|cs|da|de|et|eu|fi|fo|hr|hu|is|lb|lv|nb|nn|no|pl|sk|sl|sr|tr")
_ORDINAL = re.compile(r"\d{1,3}|[IVX]{1,5}")
_VOWELS = set("aeiouy")
# English titles, and what sentencex lacks. Initials, words with an inner stop (U.S., z.B.) and words with no vowel
# (Mr, Dr, bzw) need no entry.
_ABBREVIATIONS = re.compile(
    r"""
      prof|gen|gov|sens?|reps?|rev|hon|pres|capt|col|maj|adm|cmdr|supt|insp|det|messrs|mme|mlle|sra|srta|sig|dott|ing|dipl
    | inc|corp|co|bros|dept|univ|assn|ave|ste|fig|figs|eq|vol|sec|chap|approx|est|etc|al|ca|tel|ext|ed|eds|esp|viz
    | jan|feb|apr|aug|sep|sept|oct|okt|nov|dec|dez
    | abb|abs|allg|anm|bspw|ehem|engl|evtl|exkl|geb|gebr|gem|in[ck]l|insb|kap|lat|max|min|mio|sog|ugs|usw|zzgl|ziff
    | им|рис|млн|млрд
    """,
    re.VERBOSE | re.IGNORECASE,
)
_ABBREVIATIONS_BEFORE_NUMBER = re.compile(r"nos?|art|mar|jun|jul|para|op|tab|kl|rd", re.IGNORECASE)
_ABBREVIATIONS_BEFORE_LOWER_CASE = re.compile(r"abbr|alt|auth|avg|env|excl|misc|num|opt|orig|oz|ref|resp|temp", re.I)
# These never end a sentence, although a capital follows them.
_PREPOSITIVE_ABBREVIATIONS = re.compile(r"Mrs?|Ms|Dr|Prof|Gen|Gov|Sen|Rep|Rev|Mt|Lt|Sgt|Col|vs?|cf|viz|e\.g|i\.e|z\.B")
# English words that are capitalized only at the start of a sentence, and units that no name follows.
_SENTENCE_STARTER = re.compile(
    r"""
    (?: The|This|That|These|Those|There|Then|It|Its|He|She|We|They|You|His|Her|Our|Their|Your|My|But|However|Please
      | If|When|What|Why|How|Where|After|Otherwise ) [\s,'’]
    """,
    re.VERBOSE,
)
_NUMBER_WITH_UNIT = re.compile(r"\d\s?(?:[mnµ]?s|[kcmn]?m|[km]?g|ml|px|pt|dpi|[mk]ph|rpm|[kM]?Hz|min|sec|hr?s?)$")
_CONJUNCTION = re.compile(r"(?:and|or)\s")
_INNER_STOP = re.compile(r"(?<![\w.])([\w.]{1,40})\.\s+(?=(\w+))")


def _normalize_character(character: str) -> str:
    if character in INVISIBLE_CHARACTERS:
        return "\x04"
    if character.isascii() or character == _BURMESE_COMMA or unicodedata.category(character) != "Po":
        return character
    is_terminator = character in _TIBETAN_SHADS or regex.match(r"\p{Sentence_Terminal}", character)
    return "." if character == "．" else "。" if is_terminator else character


_NORMALIZED_CHARACTERS = CharacterTable(_normalize_character)


def find_sentence_bounds(text: str, language: str, custom_patterns: Patterns = ()) -> list[tuple[int, int]]:
    """Return the start and end of each sentence, without the whitespace, bullets and emoji around it."""
    searched = _build_searched_text(text, custom_patterns)
    if not text.isascii():
        searched = _TYPED_TERMINATOR.sub(lambda match: "。" * len(match[0]), searched).translate(_NORMALIZED_CHARACTERS)
    elif searched[:1] > " " < searched[-1] and not _ASCII_BOUNDARY_HINT.search(searched):  # the common case
        return [(0, len(text))]
    has_capitals = text != text.lower()
    offsets = [match.end() for match in _BOUNDARY.finditer(searched) if _is_boundary(match, language, has_capitals)]
    bounds = []
    for start, end in pairwise([0, *offsets, len(text)]):
        leading = _PADDING.match(searched, start, end)
        start = leading.end() if leading else start
        if start < end:
            is_padded = not searched[end - 1].isascii() or searched[end - 1] <= " "
            trailing = (
                [match for match in _PADDING.finditer(searched, start, end) if match.end() == end] if is_padded else []
            )
            bounds.append((start, trailing[0].start() if trailing else end))
    return bounds


def split_in_half(text: str, custom_patterns: Patterns = ()) -> list[str]:
    """Split `text` near its middle: after a clause if possible, else at a space, else anywhere outside a span."""
    spans, middle = find_pattern_spans(text, custom_patterns), len(text) // 2
    searched = replace_spans(text, spans, map(_mask_boundaries, spans))
    offset = next((span.start or span.end for span in spans if span.start < middle < span.end), middle)
    for boundary in (_CLAUSE_END, _SPACE):
        if offsets := [match.end() for match in boundary.finditer(searched, middle // 2, middle + middle // 2)]:
            offset = min(offsets, key=lambda position: abs(position - middle))
            break
    return [part for part in (text[:offset].strip(), text[offset:].strip()) if part]


def split_clauses(sentence: str, custom_patterns: Patterns = ()) -> list[str]:
    """Split `sentence` after its punctuation marks. A very short clause stays with the adjacent one."""
    offsets = [0]
    for match in _CLAUSE_END.finditer(_build_searched_text(sentence, custom_patterns)):
        min_length = _MIN_CLAUSE_LENGTH if match[0][0].isascii() else _MIN_CLAUSE_LENGTH // 3
        if min(match.end() - offsets[-1], 2 * (len(sentence) - match.end())) >= min_length:
            offsets.append(match.end())
    return _split_at_offsets(sentence, offsets[1:])


def split_at_ambiguous_stops(sentence: str, translation: str, custom_patterns: Patterns = ()) -> list[str]:
    """Split after each abbreviation that may end a sentence, unless `translation` has the next word, as for a name."""
    offsets = [
        match.end()
        for match in _INNER_STOP.finditer(_build_searched_text(sentence, custom_patterns))
        if match[2].istitle()
        and not (_PREPOSITIVE_ABBREVIATIONS.fullmatch(match[1]) or match.start() == 0 or match[2] in translation)
    ]
    return _split_at_offsets(sentence, offsets)


def join_clauses(sources: list[str], translations: list[str], separator: str) -> str:
    """Join the translations of one sentence's parts. A model ends each like a sentence, so restore the commas."""
    parts = []
    for source, text in zip(sources[:-1], translations, strict=False):
        if separator and source[-1] in ",;:" and text[-1:] != source[-1] and text[-1:] not in "،።।。":
            text = text.rstrip(".,;: ") + source[-1]
        parts.append(text)
    return separator.join(filter(None, [*parts, translations[-1]]))


def _split_at_offsets(text: str, offsets: list[int]) -> list[str]:
    return [text[start:end].strip() for start, end in pairwise([0, *offsets, len(text)])]


def _build_searched_text(text: str, custom_patterns: Patterns) -> str:
    """Return a text of the same length, with no boundary inside a placeholder or an address."""
    spans = find_pattern_spans(text, custom_patterns)
    return replace_spans(text, spans, map(_mask_boundaries, spans)) if spans else text


def _mask_boundaries(span: Span) -> str:
    if span.text in (r"\n", r"\r"):
        return "\x01\x01"
    return ("\x02" if span.text.startswith("</") else "\x03" if span.text.startswith("<") else "Z") * len(span.text)


def _is_boundary(match: re.Match[str], language: str, has_capitals: bool) -> bool:
    text = match.string
    openers = _OPENERS.match(text, match.end())
    next_index = openers.end() if openers else match.end()
    following = text[next_index : next_index + 1]
    if not following.isalnum():
        return False
    if match["terminator"]:
        return True
    preceding = text[max(0, match.start() - _MAX_WORD_LENGTH) : match.start()]
    if match["separator"] in ("\n", "\x01"):  # Otherwise the sentence is only wrapped.
        is_paragraph_break = match[0].count("\n") + match[0].count("\x01") // 2 > 1
        return is_paragraph_break or not following.islower() or preceding.rstrip().endswith(":")
    if match["separator"]:  # An emoji may end a sentence, or be a word as in "I ❤ Paris".
        return following.isupper() and len(preceding.strip()) > 3
    if match["gap"].strip(" \xa0\x04"):  # a line break or an emoji
        return True
    if not match["gap"].strip("\x04") and (following.islower() or following.isdigit()):  # a wrapping hint in a name
        return False
    if match["stop"].endswith(("..", "…")) or (following.islower() and has_capitals and match["closers"]):
        return False
    if match["stop"] == "." and _is_abbreviation(preceding, match.start(), following, language):
        return language == "en" and _ends_english_sentence(preceding, match.start(), text[next_index : next_index + 12])
    if match["stop"] != "." and following.islower():  # The mark may end a quotation that has no quotation marks.
        changes_script = preceding[-1:].isalpha() and get_script(preceding[-1]) != get_script(following)
        if changes_script or (has_capitals and _CONJUNCTION.match(text, next_index)):
            return False
    # Its English list has common words (me, ill), so there it only decides before lower case.
    if following.islower() or (match["stop"] == "." and language != "en"):
        word = preceding.rpartition(" ")[2]
        return len(sentencex.segment(language, f"x {word}{match['stop']} {following}x")) > 1
    return True


def _get_last_word(text: str) -> str:
    match = _LAST_WORD.search(text)
    return match[0] if match else ""


def _ends_english_sentence(preceding: str, stop_index: int, following_text: str) -> bool:
    """Whether the full stop of the abbreviation at the end of `preceding` also ends a sentence."""
    word = _get_last_word(preceding)
    if len(word) == stop_index or _PREPOSITIVE_ABBREVIATIONS.fullmatch(word):
        return False
    return bool(
        _SENTENCE_STARTER.match(following_text) or (following_text[0].isupper() and _NUMBER_WITH_UNIT.search(preceding))
    )


def _is_abbreviation(preceding: str, stop_index: int, following: str, language: str) -> bool:
    """Whether the full stop after `preceding` belongs to an abbreviation, an initial, an ordinal or a list number."""
    word = _get_last_word(preceding)
    if _ORDINAL.fullmatch(word) and (len(word) == stop_index or _ORDINAL_STOP.fullmatch(language)):
        return True
    if following.isdigit() and _ABBREVIATIONS_BEFORE_NUMBER.fullmatch(word):
        return True
    if following.islower() and _ABBREVIATIONS_BEFORE_LOWER_CASE.fullmatch(word):
        return True
    letters = word.replace(".", "")
    if not letters.isalpha():
        return False
    initials = all(len(part) <= 2 for part in word.split(".")) if "." in word else len(word) == 1
    no_vowel = word.isascii() and not word.isupper() and _VOWELS.isdisjoint(word.lower())
    return (initials and word.lower() != word.upper()) or no_vowel or bool(_ABBREVIATIONS.fullmatch(word))
