"""Text that a model cannot read or write passes through the Translator unchanged."""

import random
import re
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dragoman.pre_processor.model_files import find_model
from dragoman.pre_processor.tokenization.loading import load_pair_tokenizer
from dragoman.training_func.inference import GenerationOptions, Translator
from tests.support.fake_engine import UNKNOWN, FunctionEngine, create_fake_translator
from tests.support.tiny_models import get_tiny_model_directory

UNKNOWN_CHARACTERS = "řáŁóźãëï東京¥\\^{}<~😊🎉🌷²‘’"
SPANS = ["$1", "$(ARG1)", "$name$", "%PRODUCTNAME", "%name%", "%s", "{0}", "<br/>", "Dvořák", "東京", "¥700", "😊", "^"]
SPANS += ["https://example.org/en/a.html", "info@example.org", r"C:\Users\guest", "/etc/hosts", "MAX_SIZE"]
WORDS = ["open", "the", "file", "now,", "done.", "Next", "\t", "  "]
LINES = st.lists(st.sampled_from(SPANS + WORDS * 2), max_size=20).map(" ".join)


def translate_lines(function, lines, options=GenerationOptions(), **model_options):  # noqa: B008
    translator, model_inputs = create_fake_translator(
        function, **{"unknown_characters": UNKNOWN_CHARACTERS, **model_options}
    )
    translations = translator.translate(lines, options)
    assert not any(UNKNOWN in text for text in model_inputs)
    return translations, model_inputs


def translate_line(function, line, **model_options):
    return translate_lines(function, [line], **model_options)[0][0].text


def corrupt_text(text):
    """A deterministic model that drops, repeats, reorders and invents words."""
    generator = random.Random(text)
    words = [generator.choice([word, word, word, word.lower(), "", f"{word} {word}", "%d"]) for word in text.split()]
    generator.shuffle(words)
    return " ".join(words)


@given(LINES)
def test_copying_model_reproduces_the_line(line):
    assert translate_line(lambda text: text, line) == line


@given(LINES, st.sampled_from([corrupt_text, lambda _: "Hallo", lambda _: "", lambda _: "bla " * 100]))
def test_spans_and_layout_are_preserved_with_any_model(line, function):
    (translation,), _ = translate_lines(function, [line], GenerationOptions(num_beams=2, n_best=2))
    for candidate in (translation, *translation.alternatives):
        assert [candidate.text.count(span) for span in SPANS] == [line.count(span) for span in SPANS]
        assert Counter(candidate.text)["\t"] == Counter(line)["\t"]
        assert candidate.text.startswith(line[: len(line) - len(line.lstrip())])
        assert candidate.text.endswith(line[len(line.rstrip()) :])
        assert candidate.is_truncated or "%d" not in candidate.text
        assert not candidate.broken_placeholders


@given(st.text(alphabet="aZ1 .,\t\n\\n%${}#<>/~_&@^ř東😊\u0301\u200d\0", max_size=30))
def test_arbitrary_text_never_reaches_the_model_as_unknown(line):
    text = translate_line(str.upper, line, unknown_characters=UNKNOWN_CHARACTERS + "\u0301\u200d\0")
    assert all(text.count(character) == line.count(character) for character in "\t\n東😊^")


@pytest.mark.parametrize("family", ["t5", "marian", "m2m100"])
def test_real_tokenizer_never_encodes_the_unknown_token(family):
    pair_tokenizer = load_pair_tokenizer(find_model(str(get_tiny_model_directory(family))), "en", "de", None)
    engine = FunctionEngine(lambda _: "", None)
    line = "The dog of Mr. Dvořák in 東京 is 10² cm, 11″, or ¥700 😊 at ስም."
    (translation,) = Translator(engine, pair_tokenizer).translate([line], GenerationOptions())
    assert all(span in translation.text for span in ("Dvořák", "東京", "10²", "11″", "¥700", "😊", "ስም"))
    unknown_id = pair_tokenizer.ids["source"][pair_tokenizer.settings.special_tokens["unk"]]
    prefix_count = pair_tokenizer.encode_sources([""])[0].count(unknown_id)
    assert {text.count(chr(unknown_id)) for text in engine.inputs} == {prefix_count}


def test_model_reads_a_transliteration_of_unknown_letters():
    (translation,), model_inputs = translate_lines(lambda text: text.replace("naive", "naiv"), ["Zoë’s naïve in Łódź"])
    assert (translation.text, model_inputs) == ("Zoë's naiv in Łódź", ["Zoe's naive in Lodz"])


def test_name_that_the_model_misspells_is_masked():
    assert translate_line(lambda text: text.replace("ö", "Ä"), "Ask Schröder") == "Ask Schröder"
    assert translate_line(lambda _: "Спросите Шрёдера", "Ask Schröder") == "Спросите Шрёдера"


def test_unknown_capital_in_the_output_is_recovered():
    output = f"{UNKNOWN}nderungen am {UNKNOWN}l, {UNKNOWN}ltere {UNKNOWN}"
    assert translate_line(lambda _: output, "Changes", unknown_characters="ÄÖ") == "Änderungen am Öl, Ältere"


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("    Indented line. ", "    INDENTED LINE. "),
        ("Name\t\tTown of birth\t", "NAME\t\tTOWN OF BIRTH\t"),
        ("Good morning! 😊 How are you?", "GOOD MORNING! 😊 HOW ARE YOU?"),
        ("🌷🌷🌷", "🌷🌷🌷"),
        (r"Saved.\nClick OK.\tNow", r"SAVED.\nCLICK OK.\tNOW"),
        ("Space between\nnumber and text", "SPACE BETWEEN\nNUMBER AND TEXT"),
        ("One.\u200bTwo.\u200f Three.", "ONE.\u200b TWO.\u200f THREE."),
        ("{a.b-c, select, male {he} other {they}}", "{a.b-c, select, male {HE} other {THEY}}"),
        ("~Open file…", "~OPEN FILE…"),
        ("Go to https://example.org/en now", "GO TO https://example.org/en NOW"),
        ("{n, plural, one {# file} other {# files}}", "{n, plural, one {# FILE} other {# FILES}}"),
        (
            "See {g, select, male {his {n, plural, offset:1 =0 {dog} other {# dogs}}} other {it}} at {place}.",
            "SEE {g, select, male {HIS {n, plural, offset:1 =0 {DOG} other {# DOGS}}} other {IT}} AT {place}.",
        ),
    ],
)
def test_only_the_text_is_translated(line, expected):
    assert translate_line(str.upper, line) == expected


def test_elision_does_not_start_an_icu_quotation():
    line = "{n, plural, other {the {item}}}"
    assert translate_line(lambda text: text.replace("the ", "l'"), line) == "{n, plural, other {l’{item}}}"


def test_line_of_emoji_has_scores_and_alternatives():
    (translation,), _ = translate_lines(str.upper, ["🌷"], GenerationOptions(num_beams=2, n_best=2))
    assert [(it.text, it.score) for it in (translation, *translation.alternatives)] == [("🌷", 0.0)] * 2


def test_count_is_not_joined_to_its_noun():
    line = "{n, plural, other {# files}} in %NAME files"
    assert translate_line(lambda text: text.replace(" files", "-Dateien"), line) == (
        "{n, plural, other {# Dateien}} in %NAME-Dateien"
    )


def test_custom_patterns_pass_through():
    options = GenerationOptions(placeholder_patterns=(r"\[\[.*?\]\]",))
    (translation,), _ = translate_lines(str.upper, ["Hi [[first. Name]], go"], options)
    assert translation.text == "HI [[first. Name]], GO"


def test_changed_number_is_masked_and_a_localized_one_is_not():
    assert translate_line(lambda text: text.replace("567", "67"), "Pay 1,234,567.89 now") == "Pay 1,234,567.89 now"
    assert translate_lines(lambda _: "Zahle 1.000,5 um 17 Uhr", ["Pay 1,000.5 at 5 pm"])[1] == ["Pay 1,000.5 at 5 pm"]


@pytest.mark.parametrize("line", [r"File: $1\nSize: $2\nOwner: $3\nGroup: $4", "Row $4 is empty.", "See $10 and $11."])
def test_numbered_arguments_are_preserved(line):
    assert translate_line(lambda text: re.sub(r"\$(\d+)", r"\1 Dollar", text), line) == line


def test_price_in_the_translation_is_not_removed():
    assert translate_line(lambda _: "It costs $20.", "Es kostet zwanzig Dollar.") == "It costs $20."


def test_extra_percent_sign_is_retried():
    assert translate_line(lambda text: text.replace("%%", "%%%"), "Found %d%% of it.") == "Found %d%% of it."


@pytest.mark.parametrize("line", ["It fell to -12.5 degrees.", "It fell to -5 degrees."])
def test_minus_sign_is_preserved(line):
    assert translate_line(lambda text: text.replace("-", ""), line) == line


def test_capitalized_word_may_follow_a_path():
    (translation,), model_inputs = translate_lines(lambda text: text.replace("file", "Datei"), [r"The C:\Temp file"])
    assert (translation.text, len(model_inputs)) == (r"The C:\Temp Datei", 1)


@pytest.mark.parametrize(
    ("line", "output", "expected"),
    [
        ("a piña colada", "eine Pina Colada", "eine Piña Colada"),
        ("some smørrebrød", "etwas Morrebrod", "some smørrebrød"),
        ("the ʿilm of it", "Ille", "the ʿilm of it"),
    ],
)
def test_unknown_letters_in_lower_case_words_are_preserved(line, output, expected):
    assert translate_line(lambda text: text if "X1" in text else output, line, unknown_characters="ñøʿ") == expected


def test_model_reads_nfc():
    lines = ["Ask Schro\u0308der", "\u1112\u1161\u11ab \u304b\u3099"]
    assert sorted(translate_lines(str.upper, lines, unknown_characters="\u1161\u3099")[1]) == ["Ask Schröder", "한 が"]


def test_sentence_omitted_after_an_abbreviation_is_retried():
    line = "The shop closes at 6 p.m. Come early."
    assert translate_line(lambda text: text.upper().partition(". ")[0].removesuffix(".") + ".", line) == line.upper()
    line = "He joined the U.S. Navy last year."
    assert translate_lines(lambda _: "Er ging zur US Navy.", [line])[1] == [line]


def test_omitted_clauses_are_translated_separately():
    line = "the shop opens at nine, the mechanic checks the brakes, a customer returns a bicycle"
    assert translate_line(lambda text: text.partition(",")[0].upper() + ".", line) == line.upper() + "."


def test_sentence_without_punctuation_is_halved_only_if_half_is_missing():
    line = " ".join(f"word{letter}" for letter in "abcdefghijklmnop")
    assert translate_line(lambda text: text[:48].upper(), line) == line.upper()
    assert translate_line(lambda text: text[:59].upper(), line) == line[:59].upper()


def test_run_on_sentence_is_translated_clause_by_clause():
    clauses = [f"customer {letter} returns a bicycle," for letter in "abcdefghij"]
    assert translate_lines(str.upper, [" ".join(clauses)])[1] == clauses[::-1]


def test_repetition_loop_is_retried_in_parts():
    line = "the shop opens at nine, the mechanic checks the brakes"
    assert translate_line(lambda text: "bla " * 100 if text == line else text.upper(), line) == line.upper()


def test_empty_translation_is_retried_unless_the_model_is_untrained():
    assert translate_line(lambda text: "" if text.endswith(":") else text.upper(), "Page size:") == "PAGE SIZE:"
    lines = [f"Page {letter}" for letter in "abcdefgh"]
    translations, model_inputs = translate_lines(lambda _: "", lines)
    assert ({translation.text for translation in translations}, len(model_inputs)) == ({""}, len(lines))
    assert all(translation.is_untranslated for translation in translations)


def test_empty_output_is_flagged_and_never_replaced_by_the_source():
    lines = ["Page size:", "Good. Page two.", "Good.", "", "%s"]
    translations, _ = translate_lines(lambda text: "" if "Page" in text else text.upper(), lines)
    assert [translation.text for translation in translations] == ["", "GOOD. ", "GOOD.", "", "%s"]
    assert [translation.is_untranslated for translation in translations] == [True, True, False, False, False]


def test_undertrained_model_gains_nothing_from_retries():
    lines = ["the shop opens at nine, the mechanic checks 25 brakes, a customer returns a bicycle", "Two dogs run."]
    translations, _ = translate_lines(lambda _: "Ein Mann.", lines)
    assert [translation.text for translation in translations] == ["Ein Mann.", "Ein Mann."]


@pytest.mark.parametrize(("output", "max_attempts"), [("Hallo", 6), ("bla " * 100, 4)])
def test_retries_are_batched_and_bounded(output, max_attempts):
    translator, model_inputs = create_fake_translator(lambda _: output)
    lines = [f"Open {chr(code)} %s in {chr(code)}" for code in range(0x430, 0x450)]
    translator.translate(lines, GenerationOptions())
    assert translator._engine.call_count <= 4
    assert len(model_inputs) <= max_attempts * len(lines)


def test_span_longer_than_the_input_limit_is_not_truncated():
    line = f"Open https://example.org/{'en/' * 200}index.html now"
    assert translate_line(str.upper, line) == re.sub("Open|now", lambda match: match[0].upper(), line)
