import pytest

from dragoman.utils.languages import (
    compute_tag_distance,
    get_english_name,
    is_same_language,
    normalize_tag,
    parse_language,
)


@pytest.mark.parametrize("label", ["de", "DE", "de-DE", "de_DE", "deu", "ger", "deu_Latn", "German", "Deutsch", " de "])
def test_codes_and_names_parse_to_the_primary_subtag(label):
    assert parse_language(label) == "de"


@pytest.mark.parametrize(
    ("label", "code"),
    [
        ("en_XX", "en"),
        ("zho_Hans", "zh"),
        ("cmn", "zh"),
        ("arb_Arab", "ar"),
        ("no", "no"),
        ("id", "id"),
        ("中文", "zh"),
        ("ace_Latn", "ace"),
        ("qaa", "qaa"),
    ],
)
def test_multilingual_model_codes_are_parsed(label, code):
    assert parse_language(label) == code


@pytest.mark.parametrize(
    "label", ["", "src", "tgt", "ref", "txt", "val", "dev", "test", "xx", "42", "German cars are fast"]
)
def test_other_words_are_not_languages(label):
    assert parse_language(label) is None


@pytest.mark.parametrize(
    ("label", "tag"),
    [
        ("zh-tw", "zh-TW"),
        ("deu_Latn", "deu_Latn"),
        ("DE", "de"),
        ("German", "de"),
        ("Chinese (Traditional)", "zh-Hant"),
    ],
)
def test_normalized_tag_keeps_script_and_region(label, tag):
    assert normalize_tag(label) == tag


def test_variants_are_the_same_language():
    assert is_same_language("pt-BR", "por_Latn")
    assert is_same_language("no", "nob_Latn")
    assert not is_same_language("de", "nl")
    assert not is_same_language("src", "tgt")


def test_distance_prefers_the_nearest_variant_and_rejects_other_scripts():
    assert compute_tag_distance("zh-TW", "zh_TW") == 0
    assert compute_tag_distance("zh", "zh-CN") < compute_tag_distance("zh", "zh-TW")
    assert compute_tag_distance("zh-TW", "zh-CN") is None
    assert compute_tag_distance("pt-BR", "pt-PT") is not None


def test_english_name_omits_the_region():
    assert [get_english_name(code) for code in ("de-AT", "ces_Latn", "ro")] == ["German", "Czech", "Romanian"]
