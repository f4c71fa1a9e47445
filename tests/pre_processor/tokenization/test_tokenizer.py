import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoTokenizer, T5Config, T5Tokenizer

from dragoman.pre_processor.model_files import find_model
from dragoman.pre_processor.tokenization.loading import load_pair_tokenizer
from dragoman.pre_processor.tokenization.tokenizer import PairTokenizer
from dragoman.training_func.models.loading import load_model, save_model
from dragoman.utils.errors import UserError
from tests.support.tiny_models import ENGLISH, FAMILIES, GERMAN, VARIANTS, find_tiny_model, load_tiny_tokenizer


def tokenize_pair(pair_tokenizer, text="a"):
    (source,), (target,) = pair_tokenizer.encode_sources([text]), pair_tokenizer.encode_targets([text])
    return [pair_tokenizer.source_tokens[index] for index in source], [
        pair_tokenizer.target_tokens[index] for index in target
    ]


@pytest.mark.parametrize("family", FAMILIES + VARIANTS)
@given(texts=st.lists(st.text("abeFrÖßä ž中.!²\t", max_size=30), max_size=3))
def test_ids_match_transformers(family, texts):
    pair_tokenizer, sources, targets = load_tiny_tokenizer(family), [ENGLISH[0], *texts], [GERMAN[0], *texts]
    plain = pair_tokenizer.tokenizer.transformers_tokenizer(
        [pair_tokenizer.prefix + text for text in sources], text_target=targets
    )
    assert pair_tokenizer.encode_sources(sources) == plain["input_ids"]
    assert pair_tokenizer.encode_targets(targets) == plain["labels"]


@pytest.mark.parametrize("family", FAMILIES + VARIANTS)
def test_decode_omits_special_tokens(family):
    pair_tokenizer, texts = load_tiny_tokenizer(family), [*GERMAN, "Wo ?", ""]
    pad = pair_tokenizer.ids["target"]["<pad>"]
    assert pair_tokenizer.decode([[*row, pad] for row in pair_tokenizer.encode_targets(texts)]) == texts
    assert pair_tokenizer.encode_sources([]) == pair_tokenizer.decode([]) == []


@pytest.mark.parametrize("family", FAMILIES)
def test_special_token_strings_are_encoded_as_text(family):
    source, target = tokenize_pair(load_tiny_tokenizer(family), "a </s> <pad> de_DE deu_Latn __de__ <extra_id_0> b")
    assert source.count("</s>") == target.count("</s>") == 1
    assert not {"<pad>", "de_DE", "deu_Latn", "__de__", "<extra_id_0>"} & {*source, *target[1:]}


@pytest.mark.parametrize("family", ["t5", "marian-multi", "m2m100", "nllb", "llama"])
def test_one_tokenizer_serves_several_templates(family):
    shared, model_files = load_tiny_tokenizer(family), replace(find_tiny_model(family), is_for_training=True)
    source_ids = []
    for languages in (("en", "fr"), ("de", "nl")):
        expected = load_pair_tokenizer(model_files, *languages)
        composed = PairTokenizer(shared.tokenizer, expected.template, shared.model_type)
        assert composed.backends is shared.backends and (composed.source_lang, composed.target_lang) == languages
        assert composed.encode_sources(ENGLISH) == expected.encode_sources(ENGLISH)
        assert composed.encode_targets(GERMAN) == expected.encode_targets(GERMAN)
        assert composed.compute_fingerprint() == expected.compute_fingerprint()
        source_ids.append(composed.encode_sources(ENGLISH))
    assert source_ids[0] != source_ids[1] != shared.encode_sources(ENGLISH)


def test_tokenizer_adds_no_special_or_language_tokens():
    tokenizer = load_tiny_tokenizer("nllb").tokenizer
    rows = tokenizer.encode("target", GERMAN)
    assert rows == tokenizer.transformers_tokenizer(GERMAN, add_special_tokens=False)["input_ids"]
    assert tokenizer.decode("target", rows) == GERMAN


def test_long_texts_are_not_truncated():
    assert len(load_tiny_tokenizer("marian").encode_sources(["the " * 2000])[0]) > 2000


@pytest.mark.parametrize("spelling", ["de", "deu", "de-DE", "deu_Latn"])
@pytest.mark.parametrize(
    ("family", "source_token", "target_token"),
    [("mbart", "en_XX", "de_DE"), ("m2m100", "__en__", "__de__"), ("nllb", "eng_Latn", "deu_Latn")],
)
def test_language_aliases_select_same_token(family, source_token, target_token, spelling):
    pair_tokenizer = load_pair_tokenizer(find_tiny_model(family), "en-GB", spelling)
    source, target = tokenize_pair(pair_tokenizer)
    assert (source[0], target[0], pair_tokenizer.target_token) == (source_token, target_token, target_token)


@pytest.mark.parametrize(
    ("language", "token"),
    [("zh", "zho_Hans"), ("zh-TW", "zho_Hant"), ("ar", "arb_Arab"), ("no", "nob_Latn"), ("ko-KR", "kor_Hang")],
)
def test_nllb_selects_default_variety(language, token):
    assert load_pair_tokenizer(find_tiny_model("nllb"), "en", language).target_token == token


def test_mbart25_starts_decoder_from_language_token():
    pair_tokenizer = load_tiny_tokenizer("mbart25")
    assert [side[-2:] for side in tokenize_pair(pair_tokenizer)] == [["</s>", "en_XX"], ["</s>", "de_DE"]]
    assert (pair_tokenizer.start_token, pair_tokenizer.target_token) == ("de_DE", None)


def test_multi_target_marian_prefixes_source():
    pair_tokenizer = load_pair_tokenizer(find_tiny_model("marian-multi"), "en", "nl")
    assert (pair_tokenizer.prefix, tokenize_pair(pair_tokenizer)[0][0], pair_tokenizer.target_token) == (
        ">>nld<< ",
        ">>nld<<",
        None,
    )


@pytest.mark.parametrize(
    ("family", "language", "nearest"),
    [("nllb", "deu_Latm", "deu_Latn"), ("nllb", "sr-Latn", "srp_Cyrl"), ("mbart", "gsw", "de_DE")],
)
def test_unknown_language_lists_nearest_codes(family, language, nearest):
    with pytest.raises(UserError, match=f"--target_lang {language}.*{nearest}.*--add_language"):
        load_pair_tokenizer(find_tiny_model(family), "en", language)


def test_add_language_requires_valid_code():
    with pytest.raises(UserError, match="not a language code"):
        load_pair_tokenizer(find_tiny_model("nllb"), "en", "x!", add_language=True)


def test_t5_prefix_names_languages():
    assert (
        load_pair_tokenizer(replace(find_tiny_model("t5"), is_for_training=True), "deu_Latn", "cs-CZ").prefix
        == "translate German to Czech: "
    )
    assert load_pair_tokenizer(find_tiny_model("t5"), "en", "de", prefix="").prefix == ""


def test_stored_prefix_applies_to_same_pair(tmp_path):
    pair_tokenizer = load_pair_tokenizer(find_tiny_model("t5"), "en", "de", prefix="legal: ")
    save_model(load_model(find_tiny_model("t5"), pair_tokenizer), pair_tokenizer, tmp_path)
    trained = find_model(str(tmp_path))
    assert load_pair_tokenizer(trained, "eng", "de-DE").prefix == "legal: "
    assert (
        load_pair_tokenizer(replace(trained, is_for_training=True), "en", "fr").prefix
        == "translate English to French: "
    )
    assert load_pair_tokenizer(trained, "en", "de", prefix="other: ").prefix == "other: "


@pytest.mark.parametrize("family", ["t5", "bart"])
def test_prefix_may_start_with_special_token(tmp_path, family):
    pair_tokenizer = load_pair_tokenizer(find_tiny_model(family), "en", "de", prefix="</s> legal: ")
    save_model(load_model(find_tiny_model(family), pair_tokenizer), pair_tokenizer, tmp_path)
    for candidate in (
        pair_tokenizer,
        PairTokenizer.load_saved(tmp_path),
        load_pair_tokenizer(find_model(str(tmp_path)), "en", "de"),
    ):
        assert candidate.encode_sources(["A dog."]) == [
            pair_tokenizer.tokenizer.transformers_tokenizer("</s> legal: A dog.")["input_ids"]
        ]
    with pytest.raises(UserError, match="one special token, at its start"):
        load_pair_tokenizer(find_tiny_model(family), "en", "de", prefix="legal </s>")


def test_stored_prefix_keeps_special_token_as_text(tmp_path):
    plain = load_tiny_tokenizer("t5")
    trained = PairTokenizer.from_settings(replace(plain.settings, prefix="</s> legal </s> "), plain.files)
    save_model(load_model(find_tiny_model("t5"), trained), trained, tmp_path)
    (ids,) = load_pair_tokenizer(find_model(str(tmp_path)), "en", "de").encode_sources(["A dog."])
    assert [ids] == trained.encode_sources(["A dog."]) and ids.count(plain.ids["source"]["</s>"]) == 1


def test_fingerprint_depends_on_vocabulary_and_template():
    pair_tokenizers = [load_tiny_tokenizer("t5"), load_tiny_tokenizer("nllb"), load_tiny_tokenizer("marian")]
    pair_tokenizers += [
        load_pair_tokenizer(find_tiny_model("t5"), "en", "fr"),
        load_pair_tokenizer(find_tiny_model("nllb"), "en", "fr"),
    ]
    assert len({pair_tokenizer.compute_fingerprint() for pair_tokenizer in pair_tokenizers}) == 5


@pytest.mark.parametrize("family", FAMILIES + VARIANTS)
def test_saved_tokenizer_matches_transformers(family, tmp_path):
    pair_tokenizer = load_pair_tokenizer(replace(find_tiny_model(family), is_for_training=True), "de", "fr")
    pair_tokenizer.save(tmp_path)
    plain = AutoTokenizer.from_pretrained(tmp_path)([pair_tokenizer.prefix + GERMAN[0]], text_target=ENGLISH[:1])
    loaded = PairTokenizer.load_saved(tmp_path)
    assert loaded.encode_sources(GERMAN[:1]) == pair_tokenizer.encode_sources(GERMAN[:1]) == plain["input_ids"]
    assert loaded.encode_targets(ENGLISH[:1]) == pair_tokenizer.encode_targets(ENGLISH[:1]) == plain["labels"]


def test_load_saved_imports_no_torch_or_transformers(tmp_path):
    for family in ("t5", "marian"):
        load_tiny_tokenizer(family).save(tmp_path / family)
    script = """
import pathlib, sys
import main
from dragoman.pre_processor.tokenization.tokenizer import PairTokenizer
for directory in pathlib.Path(sys.argv[1]).iterdir():
    pair_tokenizer = PairTokenizer.load_saved(directory)
    print(*pair_tokenizer.decode(pair_tokenizer.encode_targets(["Hund"])), {"torch", "transformers"} & set(sys.modules))
"""
    output = subprocess.check_output([sys.executable, "-c", script, tmp_path], cwd=Path(__file__).parents[3], text=True)
    assert output == "Hund set()\n" * 2


def test_unknown_id_is_corrected(tmp_path):
    pieces = ["<unk>", "<s>", "</s>", "▁", "a"]  # MADLAD's order
    T5Tokenizer(vocab=[(piece, -1.0) for piece in pieces], pad_token="<s>", extra_ids=0).save_pretrained(tmp_path)
    T5Config(vocab_size=len(pieces), pad_token_id=1, eos_token_id=2).save_pretrained(tmp_path)
    uncorrected_files = {name: (tmp_path / name).read_bytes() for name in ("tokenizer.json", "tokenizer_config.json")}
    original = load_tiny_tokenizer("t5")
    pair_tokenizer = original.replace_tokenizer(original.tokenizer.reload_files(uncorrected_files))
    pair_tokenizer.save(tmp_path)
    expected = [[3, 4, 0, 4, 2]]
    assert (
        pair_tokenizer.encode_targets(["a東a"])
        == AutoTokenizer.from_pretrained(tmp_path)(["a東a"])["input_ids"]
        == expected
    )
    assert PairTokenizer.from_settings(pair_tokenizer.settings, uncorrected_files).encode_targets(["a東a"]) == expected


@pytest.mark.parametrize(
    ("edit", "expected_message"),
    [
        (lambda settings: json.dumps(settings)[:40], "dragoman.json is invalid: .*line 1"),
        (lambda settings: "[]", "not a JSON object"),
        (lambda settings: {key: value for key, value in settings.items() if key != "prefix"}, "'prefix' is missing"),
        (lambda settings: settings | {"colour": 1}, "'colour' is unknown"),
        (lambda settings: settings | {"prefix": None}, "'prefix' must be of type str, not None"),
        (lambda settings: settings | {"frames": {"source": [[1], []]}}, "'frames' must be of type"),
        (lambda settings: settings | {"frames": {"source": [[], []]}}, "'frames' must hold two lists"),
        (lambda settings: settings | {"special_tokens": {}}, "missing from 'special_tokens'"),
        (lambda settings: settings | {"files": ["../tokenizer.json"]}, "'files' must list file names"),
        (lambda settings: settings | {"files": ["absent.json"]}, "Cannot read .*absent.json: No such file"),
    ],
)
def test_invalid_settings_are_refused(tmp_path, edit, expected_message):
    load_tiny_tokenizer("t5").save(tmp_path)
    content = edit(json.loads((tmp_path / "dragoman.json").read_text()))
    (tmp_path / "dragoman.json").write_text(content if isinstance(content, str) else json.dumps(content))
    with pytest.raises(UserError, match=expected_message):
        PairTokenizer.load_saved(tmp_path)
