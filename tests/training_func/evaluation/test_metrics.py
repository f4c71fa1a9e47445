import json
import random
import subprocess
import sys
import unicodedata

import pytest
from sacrebleu.metrics import BLEU, CHRF
from sacrebleu.significance import PairedTest

from dragoman.training_func.evaluation.metrics import compute_scores, measure_bleu_and_chrf
from dragoman.utils.errors import UserError


def make_noisy_corpus(size, *error_rates):
    """References, and for each rate a system that gets that fraction of the words wrong."""
    generator = random.Random(1)
    references = [[f"w{generator.randrange(50)}" for _ in range(generator.randint(4, 12))] for _ in range(size)]
    return [
        [" ".join("x" if generator.random() < rate else word for word in words) for words in references]
        for rate in (0, *error_rates)
    ]


def test_scores_equal_sacrebleu_command(tmp_path):
    references = ["Öl, Être a příliš žluťoučký kůň.", " ".join(f"Wort{n}" for n in range(400)), "", "a\u2028b c d e"]
    hypotheses = ["l, tre a příliš žluťoučký kůň.", " ".join(f"Wort{n}" for n in range(256)), "extra", ""]
    for name, lines in {"ref": references, "hyp": hypotheses}.items():
        (tmp_path / name).write_text("\n".join(lines) + "\n", encoding="utf-8")
    command = [sys.executable, "-m", "sacrebleu", "ref", "-i", "hyp", "-m", "bleu", "chrf", "-w", "6"]
    bleu, chrf = json.loads(subprocess.check_output(command, cwd=tmp_path))

    result = compute_scores(hypotheses, [references], "de")

    assert (result.bleu, result.chrf) == pytest.approx((bleu["score"], chrf["score"]), abs=1e-6)
    assert result.signature == bleu["signature"]


def test_score_is_corpus_level():
    result = compute_scores(["a b c d", "w x y z"], [["a b c d", "e f g h"]], "de")
    assert (result.bleu, result.length_ratio) == (50, 1)


def test_transposed_references_are_refused():
    with pytest.raises(UserError, match="2 translations for 1 references"):
        compute_scores(["a b c d", "w x y z"], [["a b c d"], ["e f g h"]], "de")


def test_empty_set_is_refused():
    with pytest.raises(UserError, match="nothing to score"):
        compute_scores([], [[]], "de")


def test_multiple_references():
    result = compute_scores(["a b c d", "w x y z"], [["a b c d", "e f g h"], ["i j k l", "w x y z"]], "de")
    assert result.bleu == 100
    assert result.signature.startswith("nrefs:2|")


@pytest.mark.parametrize(
    ("language", "text", "tokenizer"),
    [
        ("zh", "今天天气很好", "zh"),
        ("zh-CN", "今天天气很好", "zh"),
        ("zho_Hans", "今天天气很好", "zh"),
        ("ja", "今日はいい天気です", "char"),
        ("kor_Hang", "날씨가 좋다", "char"),
        ("th", "วันนี้อากาศดี", "char"),
        ("km", "មេឃកំពុងភ្លៀង។", "char"),
        ("lo", "ສະບາຍດີຕອນເຊົ້າ", "char"),
        ("my", "မင်္ဂလာပါ", "char"),
        ("dz", "བཀྲ་ཤིས་བདེ་ལེགས།", "char"),
        ("jv", "ꦲꦤꦕꦫꦏ", "char"),
        ("ii", "ꆈꌠꁱꂷ", "char"),
        ("qaa", "ᨠᩣᩴᨾᩮᩬᩥᨦ", "char"),
        ("bug", "ᨕᨗᨐᨊᨕᨙᨔᨘᨑᨛᨄᨚᨓᨒᨕᨙ", "char"),
        ("sa", "धर्मक्षेत्रेकुरुक्षेत्रेसमवेतायुयुत्सवः", "char"),
        ("wuu", "请打开 Microsoft Word 文档", "zh"),
        ("ja", "東京都知事選挙", "char"),
        ("am", "ሰላም፡ለዓለም፡ሁሉ፡ይሁን።", "intl"),
    ],
)
def test_unspaced_text_scores_100(language, text, tokenizer):
    result = compute_scores([text], [[text]], language)
    assert result.bleu == 100
    assert f"|tok:{tokenizer}|" in result.signature


@pytest.mark.parametrize(
    ("language", "text"),
    [
        ("de", "Sie wohnt seit Jahren in 東京."),
        ("zh", "jīntiān tiānqì hěn hǎo"),
        ("hi", "आज मौसम अच्छा है"),
        ("de", ""),
        ("bug", "ᨕᨗᨐ ᨊᨕᨙ ᨔᨘᨑᨛ ᨄᨚᨓᨒᨕᨙ"),
        ("ml", "ക്രമീകരണങ്ങൾ"),
        ("de", "Donaudampfschifffahrtsgesellschaft"),
    ],
)
def test_spaced_text_uses_13a(language, text):
    assert "|tok:13a|" in compute_scores([text], [[text]], language).signature


@pytest.mark.parametrize("text", ["Tôi học tiếng Việt.", "날씨가 좋다", "がぎぐげご"])
def test_canonically_equivalent_text_scores_100(text):
    decomposed = unicodedata.normalize("NFD", text)
    for hypothesis, reference in (text, decomposed), (decomposed, text):
        result = compute_scores([hypothesis], [[reference]], "qaa")
        assert (result.bleu, result.chrf) == (100, 100)
        assert result.signature == compute_scores([text], [[text]], "qaa").signature + "|unicode:NFC"


def test_compatibility_characters_stay_distinct():
    assert compute_scores(["a b c x2"], [["a b c x²"]], "de").bleu < 100


@pytest.mark.parametrize(
    ("references", "expected"),
    [
        (["Datei", "Speichern unter", "Das ist ein Satz."], "chrf"),
        (["Datei", "Das ist ein Satz.", "", ""], "bleu"),
        (["今天天气很好"], "bleu"),
        (["文件", "保存"], "chrf"),
    ],
)
def test_chrf_is_primary_for_short_references(references, expected):
    assert compute_scores(["x"] * len(references), [references], "qaa").primary_metric == expected


@pytest.mark.parametrize(("size", "improved_count"), [(1, 1), (3, 3), (5, 5), (6, 6), (200, 4)])
def test_small_sample_p_value_equals_sign_test(size, improved_count):
    references, worse = make_noisy_corpus(size, 1)
    better = references[:improved_count] + worse[improved_count:]
    first, second = (measure_bleu_and_chrf(system, [references], "de")[1] for system in (worse, better))
    assert second.compute_p_value(first) == 2 / 2**improved_count


def test_explicit_tokenizer_overrides_default():
    assert compute_scores(["今天天气很好"], [["今天天气很好"]], "zh", "13a").bleu == 0


def test_missing_tokenizer_error_names_flag(monkeypatch):
    monkeypatch.setattr("sacrebleu.tokenizers.tokenizer_ko_mecab.MeCab", None)
    with pytest.raises(UserError, match=r"--bleu_tokenizer ko-mecab .*pip install"):
        compute_scores(["a"], [["a"]], "ko", "ko-mecab")


def test_empty_translations_score_zero():
    result = compute_scores(["", ""], [["a b", "c d"]], "de")
    assert (result.bleu, result.chrf, result.length_ratio) == (0, 0, 0)


def test_bootstrap_equals_sacrebleu():
    references, first, second = make_noisy_corpus(601, 0.3, 0.29)
    _, expected = PairedTest([("a", first), ("b", second)], {"b": BLEU(), "c": CHRF()}, [references], "bs")()

    measured = zip(
        measure_bleu_and_chrf(first, [references], "de"), measure_bleu_and_chrf(second, [references], "de"), strict=True
    )

    for name, (a, b) in zip(["BLEU", "chrF2"], measured, strict=True):
        expected_result = expected[name][1]
        assert 0.01 < expected_result.p_value < 0.99
        assert (b.score, b.margin, b.compute_p_value(a)) == pytest.approx(
            (expected_result.score, expected_result.ci, expected_result.p_value), abs=1e-4
        )


def test_identical_systems_have_p_value_1():
    references, system = make_noisy_corpus(20, 0.3)
    bleu, _ = measure_bleu_and_chrf(system, [references], "de")
    assert bleu.compute_p_value(bleu) == 1
