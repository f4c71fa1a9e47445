"""Characters outside a model's vocabulary: find them, and transliterate those that have a close equivalent."""

import re
import unicodedata
from collections.abc import Callable, Sequence

from dragoman.pre_processor.tokenization.tokenizer import PairTokenizer
from dragoman.pre_processor.transforms.spans import Span, SpanKind, mask_spans_with_nul
from dragoman.utils.unicode import normalize_nfc

_LATIN_LETTER_NAME = re.compile(r"LATIN \w+ (?:LETTER|LIGATURE) (?:DOTLESS )?([A-Z]{1,2})(?: WITH .*)?")
_EQUIVALENTS = (
    {"ß": "ss", "ð": "d", "Ð": "D", "þ": "th", "Þ": "Th", "…": "...", "−": "-"}
    | dict.fromkeys("‘’‚‛‹›´ʻʼ", "'")
    | dict.fromkeys("“”„‟«»", '"')
)
# Compatibility forms that change their meaning when a normalizer folds them: 10² is not 102.
_LOSSY_DECOMPOSITIONS = ("<super>", "<sub>", "<fraction>", "<circle>", "<font>", "<square>")
_TRANSLITERATION_LETTERS = "ʹʺʽʾʿ"  # modifier letters that are part of a romanized word
_MULTIPLE_PRIMES = "″‴‶‷⁗"
# The letters of English spellings, as in naïve and façade, and invisible characters. Such a word is translated.
_ENGLISH_VARIANT_CHARACTERS = re.compile("[ïëçœ\ufb00-\ufb06\xad\u200b-\u200f\u2060\ufeff]")
_TRANSLATABLE_SYMBOLS = "+°´ºª"
_SYMBOLIC_PUNCTUATION = "\\_#*@{}"

# The patterns below match strings of character classes.
#   Known:                       a cased letter, m mark or format character, 0 digit, s symbol
#   Unknown, with an equivalent: t letter or mark, p punctuation or space
#   Unknown, without one:        u cased letter or mark, x anything else
_UNKNOWN = re.compile("[tpux]")
_UNTRANSLITERABLE = re.compile("[ux]")
_WORD = re.compile(r"[atu][atum0]*")
# With adjacent digits and single letters, as in ¥700 and a^b.
_SYMBOLS = re.compile(r"(?:(?<![atu0])(?:0++|a))?(?:[sx][mtu]*+(?:0++|a(?![atum]))?)+")


class CharacterTable(dict[int, str]):
    """A table for `str.translate` that computes each entry on first use."""

    def __init__(self, compute: Callable[[str], str]) -> None:
        self._compute = compute

    def __missing__(self, code_point: int) -> str:
        self[code_point] = self._compute(chr(code_point))
        return self[code_point]


def is_in_vocabulary(pair_tokenizer: PairTokenizer, side: str, character: str) -> bool:
    """Whether `character` is encoded without the unknown token, and is not normalized to another meaning."""
    if character == " ":
        return True
    tokenizer_backend = pair_tokenizer.backends[side]
    (ids,) = tokenizer_backend.encode([character])
    if any(tokenizer_backend.tokens[index] == pair_tokenizer.settings.special_tokens["unk"] for index in ids):
        return False
    (decoded,) = tokenizer_backend.decode([ids])
    if character in decoded:
        return True
    if _has_lossy_decomposition(character):
        return False
    # A normalizer may fold a character, as in full-width forms, but may delete only an invisible one.
    return bool(decoded.strip()) or character.isspace() or unicodedata.category(character) in ("Cf", "Mn")


def _has_lossy_decomposition(character: str) -> bool:
    return character in _MULTIPLE_PRIMES or unicodedata.decomposition(character).startswith(_LOSSY_DECOMPOSITIONS)


def _is_non_latin(letter: str) -> bool:
    return letter.isalpha() and not unicodedata.name(letter, "").startswith("LATIN")


class Alphabet:
    """The characters of one model. As a Transform, it transliterates: the model reads Dvorak for Dvořák."""

    def __init__(self, can_read: Callable[[str], bool], can_write: Callable[[str], bool]) -> None:
        self._can_read, self._can_write = can_read, can_write
        self._classes = CharacterTable(self._classify_character)
        self._transliterations = CharacterTable(self._transliterate_character)

    def is_known(self, text: str) -> bool:
        return not _UNKNOWN.search(text.translate(self._classes))

    def is_transliterable(self, text: str) -> bool:
        return not _UNTRANSLITERABLE.search(text.translate(self._classes))

    def find_spans(self, text: str, excluded: Sequence[Span], includes_names: bool) -> list[Span]:
        """Return symbols and words with unknown letters. With `includes_names`, also foreign names and words."""
        classes = mask_spans_with_nul(text.translate(self._classes), excluded)
        spans = []
        if "t" in classes or "u" in classes or (includes_names and not text.isascii()):
            for match in _WORD.finditer(classes):
                word = text[match.start() : match.end()]
                if "u" in match[0] or (word[0].isupper() and not self.is_known(normalize_nfc(word))):
                    spans.append(Span(*match.span(), word, SpanKind.VERBATIM))
                elif includes_names and self._is_foreign_word(word):
                    spans.append(Span(*match.span(), word, SpanKind.NAME))
        if "s" in classes or "x" in classes:
            bounds = (match.span() for match in _SYMBOLS.finditer(classes))
            spans += [Span(start, end, text[start:end], SpanKind.VERBATIM) for start, end in bounds]
        return spans

    def apply(self, text: str) -> tuple[str, dict[str, str]]:
        """Compose to NFC and transliterate. The context maps each transliterated word to its original."""
        # Normalizers fold the ellipsis, although the vocabulary can read it.
        context = {"...": "…"} if "…" in text and "..." not in text else {}
        composed = normalize_nfc(text)
        if self.is_known(composed):
            return composed, context
        words = (text[match.start() : match.end()] for match in _WORD.finditer(text.translate(self._classes)))
        originals = {self._transliterate_text(word): word for word in words if not self.is_known(normalize_nfc(word))}
        originals = {key: word for key, word in originals.items() if key not in text}
        # The target language may capitalize a word, as German does with nouns.
        capitalized = {key.capitalize(): word.capitalize() for key, word in originals.items() if word.islower()}
        capitalized = {key: word for key, word in capitalized.items() if key not in text}
        return self._transliterate_text(text), context | capitalized | originals

    def restore(self, text: str, context: dict[str, str]) -> str:
        if not context:
            return text
        text = text.replace("...", context.get("...", "..."))
        alternatives = "|".join(map(re.escape, sorted(context, key=len, reverse=True)))
        return re.sub(rf"(?<![A-Za-z])(?:{alternatives})(?=s?(?![A-Za-z]))", lambda match: context[match[0]], text)

    def _is_foreign_word(self, word: str) -> bool:
        if word.isascii():
            return False
        if word[0].isupper() or _is_non_latin(word[0]):
            return True
        return not self.is_known(_ENGLISH_VARIANT_CHARACTERS.sub("", normalize_nfc(word)))

    def _transliterate_text(self, text: str) -> str:
        return normalize_nfc(text).translate(self._transliterations)

    def _transliterate_character(self, character: str) -> str:
        return character if self._can_read(character) else self._find_equivalent(character) or ""

    def _find_equivalent(self, character: str) -> str | None:
        category = unicodedata.category(character)
        if character.isspace():
            return " "
        if category == "Cf" or "\u0300" <= character <= "\u036f":
            return ""
        if letter := _LATIN_LETTER_NAME.fullmatch(unicodedata.name(character, "")):
            equivalent = letter[1].capitalize() if character.isupper() else letter[1].lower()
        else:
            equivalent = _EQUIVALENTS.get(character, "-" if category == "Pd" else character)
        return equivalent if all(map(self._can_read, equivalent)) else None

    def _classify_character(self, character: str) -> str:
        category = unicodedata.category(character)
        is_cased = category in ("Lu", "Ll", "Lt")
        is_symbol = character not in _TRANSLATABLE_SYMBOLS and (
            category in ("So", "Sm", "Sk", "Co")
            or character in _SYMBOLIC_PUNCTUATION
            or _has_lossy_decomposition(character)
            or (category == "Cc" and not character.isspace())
        )
        if not self._can_read(character):
            if self._find_equivalent(character) is None:
                return "u" if is_cased or category[0] == "M" or character in _TRANSLITERATION_LETTERS else "x"
            return "t" if is_cased or category in ("Mn", "Cf") else "p"
        if is_symbol:
            return "s" if self._can_write(character) else "x"
        if category[0] == "M" or category == "Cf":
            return "m"
        return "a" if is_cased else "0" if category == "Nd" else " "
