import re
import shutil
from collections import Counter
from dataclasses import replace

import pytest

from dragoman.pre_processor.model_files import find_model
from dragoman.pre_processor.tokenization import trimming
from dragoman.pre_processor.tokenization.extension import repair_vocabulary
from dragoman.pre_processor.tokenization.language_support import find_prefix_languages
from dragoman.pre_processor.tokenization.loading import load_pair_tokenizer
from dragoman.pre_processor.tokenization.tokenizer import PairTokenizer
from dragoman.training_func.models.loading import load_model, resize_vocabulary, save_model
from dragoman.utils.errors import UserError
from tests.support.runs import run_main
from tests.support.tiny_models import copy_tiny_model, find_tiny_model, get_tiny_model_directory, load_tiny_tokenizer

T5_TASKS = {
    "summarization": {"prefix": "summarize: "},
    "translation_en_to_de": {"prefix": "translate English to German: "},
    "translation_en_to_fr": {"prefix": "translate English to French: "},
}


def mark_for_training(model_files):
    return replace(model_files, is_for_training=True)


def make_marian(directory, source_label, target_label, family="marian"):
    labels = {"source_lang": source_label, "target_lang": target_label}
    return find_model(str(copy_tiny_model(family, directory / "model", "tokenizer_config.json", **labels)))


def make_trained_model(directory, family, *languages, **options):
    """A tiny model with the tokenizer and settings that a run on `languages` saves."""
    pair_tokenizer = load_pair_tokenizer(mark_for_training(find_tiny_model(family)), *languages, **options)
    pair_tokenizer.save(copy_tiny_model(family, directory / "best"))
    return find_model(str(directory))


def find_accepted_pairs(model_files, pairs):
    accepted = []
    for pair in pairs.split():
        try:
            load_pair_tokenizer(model_files, *pair.split(":"))
        except UserError as error:
            assert "translates only" in str(error) or "no such language" in str(error)
        else:
            accepted.append(pair)
    return " ".join(accepted)


def test_original_t5_accepts_only_listed_pairs(tmp_path):
    model_files = find_model(str(copy_tiny_model("t5", tmp_path / "t5", task_specific_params=T5_TASKS)))
    assert find_accepted_pairs(model_files, "en:de en:fr en:es de:en fr:de") == "en:de en:fr"
    assert load_pair_tokenizer(model_files, "en-GB", "fr-CA").prefix == "translate English to French: "
    assert load_pair_tokenizer(mark_for_training(model_files), "de", "en").prefix == "translate German to English: "
    assert load_pair_tokenizer(model_files, "en", "es", prefix="to Spanish: ").prefix == "to Spanish: "
    with pytest.raises(UserError, match="translates only en to de, en to fr, not en to es"):
        load_pair_tokenizer(model_files, "en", "es")


def test_flan_t5_accepts_pairs_within_its_vocabulary(tmp_path):
    model_files = find_model(str(copy_tiny_model("flan-t5", tmp_path / "flan", task_specific_params=T5_TASKS)))
    assert find_accepted_pairs(model_files, "de:en en:es") == "de:en en:es"
    with pytest.raises(UserError, match="lacks the Cyrl script"):
        load_pair_tokenizer(model_files, "en", "ru")
    assert load_pair_tokenizer(mark_for_training(model_files), "en", "zh-TW").prefix.endswith(
        "to Chinese (Traditional, Taiwan): "
    )


@pytest.mark.parametrize("family", ["t5", "marian", "bart", "gpt2"])
def test_trained_model_accepts_only_its_pair(tmp_path, family):
    model_files = make_trained_model(tmp_path, family, "en", "pt-BR")
    pairs = "en:pt-BR eng:pt en:pt-PT en:de pt:en fr:pt"
    assert find_accepted_pairs(model_files, pairs) == "en:pt-BR eng:pt"
    assert find_accepted_pairs(mark_for_training(model_files), "en:cs") == "en:cs"


@pytest.mark.parametrize("option", ["trim_vocab: true", "is_pretrained: false"])
def test_single_pair_fallback_reads_run_config(tmp_path, option):
    model_files = make_trained_model(tmp_path, "nllb", "en", "de")
    assert find_accepted_pairs(model_files, "en:de de:en en:cs") == "en:de de:en en:cs"
    (tmp_path / "config.yaml").write_text(f"{option}\n")
    assert find_accepted_pairs(model_files, "en:de de:en en:cs") == "en:de"
    checkpoint = shutil.copytree(model_files.directory, tmp_path / "checkpoints" / "step-4")
    pair_tokenizer = load_pair_tokenizer(model_files, "en", "de")
    save_model(load_model(model_files, pair_tokenizer), pair_tokenizer, tmp_path / "export")
    for directory in (checkpoint, tmp_path / "export"):
        assert find_accepted_pairs(find_model(str(directory)), "en:de en:cs") == "en:de"


@pytest.mark.parametrize(
    ("origin", "expected"), [("trimmed", "en:de"), ("random", "en:de"), ("extended", "en:de de:en en:ja")]
)
def test_single_pair_limit_survives_copy_and_export(tmp_path, monkeypatch, origin, expected):
    monkeypatch.setattr(trimming, "load_common_words", lambda language: ["dog"])
    original = pair_tokenizer = load_tiny_tokenizer("nllb")
    model = load_model(find_tiny_model("nllb"), original, pretrained=origin != "random")
    if origin == "trimmed":
        pair_tokenizer = trimming.trim_vocabulary(original, Counter("Hund"), [(["dog"], ["Hund"])])
    elif origin == "extended":
        pair_tokenizer = repair_vocabulary(original, Counter("Öl"), ["Öl"])
    resize_vocabulary(model, original, pair_tokenizer)
    save_model(model, pair_tokenizer, tmp_path / "copy")
    save_model(load_model(find_model(str(tmp_path / "copy")), pair_tokenizer), pair_tokenizer, tmp_path / "export")
    for name in ("copy", "export"):
        assert find_accepted_pairs(find_model(str(tmp_path / name)), "en:de de:en en:ja") == expected


def test_prefix_overrides_listed_pairs_with_warning(tmp_path, capsys):
    model_files = find_model(str(copy_tiny_model("t5", tmp_path / "t5", task_specific_params=T5_TASKS)))
    load_pair_tokenizer(model_files, "en", "fr", prefix="translate English to French: ")
    assert "Warning" not in capsys.readouterr().err
    load_pair_tokenizer(model_files, "en", "nl", prefix="translate English to Dutch: ")
    assert re.search("Warning: Cannot verify .* en to nl: its files list only en to de", capsys.readouterr().err)
    with pytest.raises(UserError, match=r"not en to nl.*another --model\.$"):
        load_pair_tokenizer(replace(model_files, location="google-t5/t5-small"), "en", "nl", prefix="to Dutch: ")


@pytest.mark.parametrize(
    ("family", "prefix"),
    [
        ("t5", "translate English to French:"),
        ("flan-t5", "translate English to French: "),
        ("llama", "Translate from English into French:\n"),
    ],
)
def test_conflicting_prefix_is_refused_for_inference(family, prefix):
    model_files = find_tiny_model(family)
    assert find_prefix_languages(model_files, prefix) == ("en", "fr")
    with pytest.raises(UserError, match=r"requests en to fr, but the languages are en to de.*--target_lang fr"):
        load_pair_tokenizer(model_files, "en", "de", prefix=prefix)
    assert load_pair_tokenizer(mark_for_training(model_files), "en", "de", prefix=prefix).prefix == prefix
    assert find_prefix_languages(replace(model_files, prefix=prefix), prefix) is None
    assert find_prefix_languages(model_files, "translate this to that: ") is None


@pytest.mark.parametrize(
    ("labels", "pair", "expected_side"),
    [
        (("en", "zle"), "en:de", "target"),
        (("ROMANCE", "en"), "ja:en", "source"),
        (("gmq", "en"), "en:en", "source"),
        ((None, None), "en:de", "source and target"),
        (("en", "de"), "en:de", None),
    ],
)
def test_marian_language_group_logs_a_warning(tmp_path, capsys, labels, pair, expected_side):
    load_pair_tokenizer(make_marian(tmp_path, *labels), *pair.split(":"))
    sides = re.findall("Warning: Cannot verify .* do not list its (.*) languages", capsys.readouterr().err)
    assert sides == ([expected_side] if expected_side else [])


def test_marian_target_group_refuses_a_script_outside_its_vocabulary(tmp_path):
    with pytest.raises(UserError, match="lacks the Jpan script"):
        load_pair_tokenizer(make_marian(tmp_path, "en", "gem"), "en", "ja")


def test_mbart_warns_about_a_pair_outside_its_task_list(tmp_path, capsys):
    tasks = {"translation_en_to_ro": {"decoder_start_token_id": 2}}
    model_files = find_model(str(copy_tiny_model("mbart", tmp_path / "model", task_specific_params=tasks)))
    load_pair_tokenizer(model_files, "en", "ro")
    assert "Warning" not in capsys.readouterr().err
    load_pair_tokenizer(model_files, "en", "ja")
    assert "en to ja: its config.json lists only en to ro" in capsys.readouterr().err


def test_undeclared_target_language_is_checked_against_the_vocabulary(capsys):
    model_files = replace(find_model("google-t5/t5-small"), task_prefixes={})  # flan-T5 has the same vocabulary
    load_pair_tokenizer(model_files, "en", "de")
    assert "Warning" not in capsys.readouterr().err
    load_pair_tokenizer(model_files, "en", "es")
    assert re.search("Warning: --target_lang es: .* lacks .*ñ", capsys.readouterr().err)
    with pytest.raises(UserError, match=r"--target_lang cs: .* lacks .*ř.* of the most frequent words"):
        load_pair_tokenizer(model_files, "en", "cs")


@pytest.mark.parametrize(
    ("family", "labels", "defaults", "accepted", "refused"),
    [
        ("marian", ("en", "tl"), ("en", "tl"), "en:tl en:fil", "en:de tl:en"),
        ("marian", ("ceb", "eng"), ("ceb", "en"), "ceb:en", "en:ceb de:en"),
        ("marian", ("mul", "eng"), (None, "en"), "de:en ja:en", "en:de"),
        ("marian", ("fr+fr_BE+es", "en"), (None, "en"), "fr-CA:en es:en", "de:en en:fr"),
        ("marian", ("zho", "eng"), ("zh", "en"), "zh-TW:en yue:en", "ja:en"),
        ("marian", ("en", "zh"), ("en", "zh"), "en:zh-CN", "en:zh-TW en:yue"),
        ("marian-multi", ("eng", "mul"), ("en", None), "en:nl en:fr", "de:fr en:cs"),
    ],
)
def test_marian_checks_each_side(tmp_path, family, labels, defaults, accepted, refused):
    model_files = make_marian(tmp_path, *labels, family)
    assert model_files.default_languages == defaults
    assert find_accepted_pairs(model_files, f"{accepted} {refused}") == accepted


def test_marian_training_refuses_only_reversed_pair():
    model_files = mark_for_training(find_tiny_model("marian"))
    assert find_accepted_pairs(model_files, "en:nl fr:de de:en") == "en:nl fr:de"
    assert find_accepted_pairs(replace(model_files, is_pretrained=False), "de:en") == "de:en"


@pytest.mark.parametrize("mode", ["evaluate", "export", "inspect", "train"])
def test_every_mode_refuses_reversed_model(tmp_path, capsys, mode):
    flags = {"export": ("--output", tmp_path / "export"), "train": ("--output_dir", tmp_path / "run")}.get(mode, ())
    assert run_main(mode, "--model", get_tiny_model_directory("marian"), "--source_lang", "de", *flags) == 2
    assert "translates only en to de, not de to en" in capsys.readouterr().err


def test_madlad_target_token_matches_transformers(capsys):
    pair_tokenizer = load_pair_tokenizer(find_tiny_model("madlad"), "en", "zh-TW")
    (ids,) = pair_tokenizer.encode_sources(["A dog."])
    assert ids == pair_tokenizer.tokenizer.transformers_tokenizer("<2zh_Hant> A dog.")["input_ids"]
    assert [pair_tokenizer.source_tokens[index] for index in ids[:2]] == ["▁", "<2zh_Hant>"]
    assert "Language token: <2zh_Hant> for zh-TW" in capsys.readouterr().err
    assert find_accepted_pairs(find_tiny_model("madlad"), "de:en en:ca") == "de:en"


def test_nllb_moe_selects_both_tokens(capsys):
    pair_tokenizer = load_pair_tokenizer(find_tiny_model("nllb-moe"), "fr", "de")
    assert (pair_tokenizer.settings.frames["source"][0], pair_tokenizer.target_token) == (["fra_Latn"], "deu_Latn")
    assert "Language tokens: fra_Latn for fr, deu_Latn for de" in capsys.readouterr().err


def test_stored_model_keeps_language_token(tmp_path):
    """Version 0.3.0 trained mBART-50 on zh-TW with zh_CN."""
    pair_tokenizer = load_pair_tokenizer(find_tiny_model("mbart"), "en", "zh")
    PairTokenizer.from_settings(replace(pair_tokenizer.settings, target_lang="zh-TW"), pair_tokenizer.files).save(
        copy_tiny_model("mbart", tmp_path / "old")
    )
    stored = find_model(str(tmp_path / "old"))
    assert load_pair_tokenizer(stored, "en", "zh-TW").target_token == "zh_CN"
    resumed = load_pair_tokenizer(
        find_tiny_model("mbart"), "en", "zh-TW", resumed_settings=stored.read_saved_settings()
    )
    assert resumed.compute_fingerprint() == pair_tokenizer.compute_fingerprint()


def test_unknown_language_token_format_is_refused(tmp_path):
    directory = copy_tiny_model("nllb", tmp_path / "model", model_type="seamless_m4t_v2")
    with pytest.raises(UserError, match="cannot select the languages of a seamless_m4t_v2 model"):
        load_pair_tokenizer(find_model(str(directory)), "en", "de")
