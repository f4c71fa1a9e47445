import re

import pytest

from dragoman.training_func.inference import GenerationOptions
from dragoman.utils.config.schema import Config
from dragoman.utils.errors import UserError
from tests.support.fake_engine import create_fake_translator


def translate_lines(function, lines, options=None, **model_options):
    translator, model_inputs = create_fake_translator(function, **model_options)
    return translator.translate(lines, options or GenerationOptions()), model_inputs


def test_order_is_preserved_and_blank_lines_are_skipped():
    translations, model_inputs = translate_lines(str.upper, ["one", "", "  ", "It rains. We stay.", "one"])
    assert [it.text for it in translations] == ["ONE", "", "  ", "IT RAINS. WE STAY.", "ONE"]
    assert sorted(model_inputs) == ["It rains.", "We stay.", "one"]


def test_chinese_sentences_are_joined_without_a_space():
    (translation,), _ = translate_lines(lambda _: "好。", ["Good. Fine."], target_lang="zh-CN")
    assert translation.text == "好。好。"


def test_generated_line_breaks_become_spaces():
    (translation,), _ = translate_lines(lambda _: "a\r\nb\u2028c\n", ["x"])
    assert translation.text == "a b c"


def test_line_is_truncated_if_any_of_its_sentences_is():
    translations, _ = translate_lines(
        str.upper, ["Yes. This one is long.", "Yes. Good."], GenerationOptions(max_length=8)
    )
    assert [it.is_truncated for it in translations] == [True, False]


@pytest.mark.parametrize(("positions", "limit"), [(None, 128), (40, 20)])
def test_overlong_sentence_is_split_without_truncation(positions, limit):
    line = " ".join(f"word{number}" for number in range(400))
    (translation,), model_inputs = translate_lines(str.upper, [line], positions=positions)
    assert (translation.text, translation.is_truncated) == (line.upper(), False)
    assert max(map(len, model_inputs)) <= limit


def test_first_attempt_does_not_mask_placeholders():
    (translation,), model_inputs = translate_lines(lambda text: text.replace("Hi", "Hallo"), ["Hi <b>{name}</b>"])
    assert translation.text == "Hallo <b>{name}</b>"
    assert model_inputs == ["Hi <b>{name}</b>"]


@pytest.mark.parametrize("unknown", ["[{}<>]", r"[{}<>_\[\]]"])
def test_placeholders_dropped_by_the_model_are_masked(unknown):
    (translation,), _ = translate_lines(
        lambda text: re.sub(unknown, "", text).upper(), ["Click <b>save</b>, {name}: %s"]
    )
    assert (translation.text, translation.broken_placeholders) == ("CLICK <b>SAVE</b>, {name}: %s", ())


def test_fragments_are_translated_when_every_mask_fails():
    translations, _ = translate_lines(lambda _: "Hallo.", ["Hi '{name}', hi!", "<br/>"])
    assert [(it.text, it.is_fragmented) for it in translations] == [("Hallo '{name}', Hallo.", True), ("<br/>", False)]
    assert not any(it.broken_placeholders for it in translations)


def test_sampling_flags_apply_only_to_translate():
    flags = {"temperature": 0.7, "n_best": 6}
    assert GenerationOptions.from_config(Config(**flags), 4) == GenerationOptions(num_beams=4)
    assert GenerationOptions.from_config(Config(mode="translate", **flags), 4) == GenerationOptions(**flags)
    assert GenerationOptions.from_config(Config(mode="translate", n_best=6), 4).num_beams == 6


@pytest.mark.parametrize("flags", [{"n_best": 3}, {"temperature": 1.0}])
def test_flags_conflicting_with_num_beams_are_refused(flags):
    with pytest.raises(UserError, match="--num_beams"):
        GenerationOptions.from_config(Config(mode="translate", num_beams=2, **flags), 4)
