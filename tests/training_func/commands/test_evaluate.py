import json
import shutil
import subprocess
import sys
import unicodedata
from pathlib import Path

import pytest
import sacrebleu
import yaml

from dragoman.pre_processor.corpus.held_out import load_validation_pairs
from dragoman.pre_processor.corpus.near_duplicates import hash_sentences
from dragoman.pre_processor.corpus.source_history import HISTORY_FILE, SourceHistory
from dragoman.pre_processor.corpus.sources import open_sources
from dragoman.training_func.commands import evaluate
from dragoman.training_func.inference import Translation
from dragoman.training_func.reporting.tensorboard import read_curves
from dragoman.utils.arg_parser import parse_config
from dragoman.utils.config.schema import Config
from dragoman.utils.errors import UserError
from tests.support.tiny_models import ENGLISH, GERMAN, get_tiny_model_directory

WORSE = [" ".join(line.split()[:-2]) for line in GERMAN]
CHINESE = ["今天天气很好。", "我们明天去公园散步。"]

METRIC = """
import datasets
import evaluate
import numpy


class Exact(evaluate.Metric):
    def _info(self):
        text = datasets.Value("string")
        features = datasets.Features({"predictions": text, "sources": text, "references": REFERENCES})
        return evaluate.MetricInfo(description="", citation="", features=features)

    def _compute(self, predictions, sources, references, lang):
        hits = [p in ([r] if isinstance(r, str) else r) for p, r in zip(predictions, references)]
        return {"hits": numpy.sum(hits), "each": numpy.array(hits, float), "seen": [sources[0], lang]}
"""


@pytest.fixture(autouse=True)
def use_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run_evaluate(capsys):
    def run_with_flags(**flags):
        evaluate.execute_command(Config(mode="evaluate", json=True, **flags))
        return json.loads(capsys.readouterr().out)["systems"]

    return run_with_flags


@pytest.fixture
def dictionary(monkeypatch):
    """A stand-in for every saved model, which knows the test sentences and notes what it is asked."""

    class Dictionary:
        def __enter__(self):
            return self

        def __exit__(self, *exception):
            pass

        def translate(self, lines, decoding, description):
            self.lines, self.decoding = lines, decoding
            return [Translation(dict(zip(ENGLISH, GERMAN, strict=True)).get(line, "?")) for line in lines]

    translator = Dictionary()
    monkeypatch.setattr("dragoman.training_func.evaluation.model_systems.load_saved_translator", lambda *_: translator)
    return translator


def write_lines(name, lines):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return (name,)


def write_aligned_files(name, rows=slice(None)):
    return write_lines(f"{name}.en", ENGLISH[rows]) + write_lines(f"{name}.de", GERMAN[rows])


def make_run(name, rows=slice(3), **settings):
    write_lines(f"{name}/best/config.json", ['{"model_type": "t5"}'])
    write_lines(f"{name}/best/dragoman.json", ['{"source_lang": "en", "target_lang": "de"}'])
    write_lines(f"{name}/config.yaml", [yaml.safe_dump(settings)])
    pairs = zip(ENGLISH[rows], GERMAN[rows], strict=True)
    write_lines(f"{name}/translations/valid.jsonl", [json.dumps({"source": en, "target": de}) for en, de in pairs])
    return (name,)


def test_metrics_match_sacrebleu_with_multiple_references(run_evaluate):
    second = [line.replace("e", "a", 1) for line in WORSE]
    (system,) = run_evaluate(
        test_file=write_aligned_files("test"),
        references=write_lines("b.de", second),
        hypotheses=write_lines("out", WORSE),
    )

    references = [GERMAN, second]
    assert system["name"] == "out"
    assert system["bleu"] == pytest.approx(sacrebleu.corpus_bleu(WORSE, references).score)
    assert system["chrf"] == pytest.approx(sacrebleu.corpus_chrf(WORSE, references).score)
    assert system["chrf++"] == pytest.approx(sacrebleu.corpus_chrf(WORSE, references, word_order=2).score)
    assert system["ter"] == pytest.approx(sacrebleu.corpus_ter(WORSE, references).score)
    assert [signature[:8] for signature in system["signatures"].values()] == ["nrefs:2|"] * 4


def test_overlap_with_the_training_data_of_a_run_is_reported(dictionary, capsys):
    hashes = hash_sentences([ENGLISH[0], f"_{ENGLISH[1]}", "Not in the test set."])
    flags = {
        "model": make_run("run"),
        "test_file": write_aligned_files("test"),
        "hypotheses": write_lines("out", WORSE),
    }
    SourceHistory().add_hashes("trained", ("en", "de"), hashes).save(Path("run", HISTORY_FILE))
    evaluate.execute_command(Config(mode="evaluate", json=True, **flags))
    output = capsys.readouterr()
    assert [system["training_overlap"] for system in json.loads(output.out)["systems"]] == [2, None]
    assert "run was trained on 2 of the 12 sources" in output.err


def test_table_compares_each_system_with_first(capsys):
    hypotheses = write_lines("first", WORSE) + write_lines("better", GERMAN) + write_lines("same", WORSE)
    evaluate.execute_command(Config(mode="evaluate", references=write_lines("ref.de", GERMAN), hypotheses=hypotheses))

    table = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert table[0] == "System BLEU chrF chrF++ TER Length"
    assert table[2] == "better 100.00 ± 0.00 100.00 ± 0.00 100.00 ± 0.00 0.00 ± 0.00 1.000"
    assert table[3] == " ".join(["p = 0.001*"] * 4)
    assert table[5] == " ".join(["p = 1.000"] * 4)


def test_blank_lines_and_line_separators_keep_files_aligned(run_evaluate):
    target = [GERMAN[0], "", "eins\u0085zwei drei vier", GERMAN[1]]
    test_file = write_lines("test.en", [ENGLISH[0], "", "", ENGLISH[1]]) + write_lines("test.de", target)
    assert run_evaluate(test_file=test_file, hypotheses=write_lines("out", target))[0]["bleu"] == 100


@pytest.mark.parametrize("flag", ["hypotheses", "references"])
def test_unequal_counts_are_refused_with_both_counts(run_evaluate, flag):
    files = {"hypotheses": write_lines("out", GERMAN), flag: write_lines("short", GERMAN[1:])}
    with pytest.raises(UserError, match=r"short has 11 lines, but .*test.de has 12"):
        run_evaluate(test_file=write_aligned_files("test"), **files)


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("ref.zh", {}),
        ("news.en-zh.ref", {}),
        ("ref.zh.txt", {}),
        ("ref.txt", {"target_lang": "zho_Hans"}),
        ("ref.txt", {}),
    ],
)
def test_chinese_tokenizer_is_selected_for_any_language_code(run_evaluate, name, flags):
    output = [CHINESE[0], CHINESE[1].replace("明", "后")]
    (system,) = run_evaluate(references=write_lines(name, CHINESE), hypotheses=write_lines("out.txt", output), **flags)
    assert "|tok:zh|" in system["signature"]
    assert system["ter"] == pytest.approx(100 / 17)


@pytest.mark.parametrize(
    ("name", "lines", "flags", "message"),
    [
        ("ref.txt", CHINESE, {"metrics": ("/no/such/metric",)}, "script of ref.txt.*--target_lang"),
        ("ref.zh", CHINESE, {"target_lang": "de"}, "ref.zh is named as zh"),
        ("ref.txt", GERMAN, {"target_lang": "12"}, "not a language"),
        ("ref.de", [], {}, "ref.de is empty"),
        ("ref.de", GERMAN, {"metrics": ("/no/such/metric",)}, "--metrics /no/such/metric"),
    ],
)
def test_invalid_input_is_refused(run_evaluate, name, lines, flags, message):
    with pytest.raises(UserError, match=message):
        run_evaluate(references=write_lines(name, lines), hypotheses=write_lines("out.txt", lines), **flags)


def test_model_without_sources_is_refused(run_evaluate):
    make_run("run")
    with pytest.raises(UserError, match="needs sources"):
        run_evaluate(model=("run/best",), references=write_lines("ref.de", GERMAN))


def test_ter_is_skipped_for_overlong_line(run_evaluate):
    huge = write_lines("ref.de", ["ein Wort " * 501])
    (system,) = run_evaluate(references=huge, hypotheses=huge)
    assert (system["bleu"], system["ter"]) == (100, None)


def test_scoring_files_loads_neither_torch_nor_transformers():
    flags = {"test_file": write_aligned_files("test"), "hypotheses": write_lines("out", GERMAN)}
    script = f"""
import sys
sys.path.insert(0, {str(Path(__file__).parents[3])!r})
import main
from dragoman.training_func.commands import evaluate
from dragoman.utils.config.schema import Config
evaluate.execute_command(Config(mode="evaluate", **{flags!r}))
print("loaded:", sorted({{"torch", "transformers", "datasets"}} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).endswith("loaded: []\n")


@pytest.mark.parametrize(("references", "hits"), [("datasets.Sequence(text)", 12), ("text", 3)])
def test_local_metric_receives_declared_inputs(run_evaluate, capsys, monkeypatch, tmp_path, references, hits):
    monkeypatch.setattr("evaluate.config.HF_METRICS_CACHE", tmp_path / "metrics")
    write_lines("exact/exact.py", [METRIC.replace("REFERENCES", references)])
    flags = {
        "test_file": write_aligned_files("test"),
        "references": write_lines("b.de", WORSE),
        "hypotheses": write_lines("out", GERMAN[:3] + WORSE[3:]),
        "metrics": ("exact",),
    }

    result = run_evaluate(**flags)[0]["metrics"]["exact"]
    evaluate.execute_command(Config(mode="evaluate", **flags))

    assert (result["hits"], result["seen"]) == (hits, [ENGLISH[0], "de"])
    assert f"out {hits} {hits / 12:g} (mean) see --json" in " ".join(capsys.readouterr().out.split())


def test_evaluation_set_precedence(run_evaluate, dictionary):
    flags = {"model": make_run("run"), "train_file": (write_aligned_files("train"),)}
    assert run_evaluate(**flags)[0]["bleu"] == 100
    assert dictionary.lines == ENGLISH[:3]
    flags["valid_file"] = write_aligned_files("valid", slice(3, 5))
    run_evaluate(**flags)
    assert dictionary.lines == ENGLISH[3:5]
    run_evaluate(**flags, test_file=write_aligned_files("test", slice(5, 9)))
    assert dictionary.lines == ENGLISH[5:9]


def test_pretrained_model_uses_hold_out_or_example(run_evaluate, dictionary):
    make_run("run")
    config = Config(train_file=(write_aligned_files("train"),))
    run_evaluate(model=("run/best",), train_file=config.train_file)
    assert dictionary.lines == load_validation_pairs(config, open_sources(config, None)).sources
    run_evaluate(model=("run/best",))
    assert dictionary.lines == [pair.source for pair in open_sources(Config(), None).valid[0]]


def test_flags_override_stored_decoding_options(run_evaluate, dictionary):
    run = make_run("run", max_target_length=40, length_penalty=0.6)
    run_evaluate(model=run)
    decoding = dictionary.decoding
    assert (decoding.num_beams, decoding.max_length, decoding.length_penalty) == (4, 40, 0.6)
    run_evaluate(model=run, length_penalty=2.0, num_beams=1)
    decoding = dictionary.decoding
    assert (decoding.num_beams, decoding.max_length, decoding.length_penalty) == (1, 40, 2.0)


def test_mismatched_stored_validation_pairs_are_refused(run_evaluate):
    with pytest.raises(UserError, match="may have trained on the other's"):
        run_evaluate(model=make_run("a") + make_run("b", slice(3, 6)))
    with pytest.raises(UserError, match="validated on en to de"):
        run_evaluate(model=("a",), source_lang="de")
    shutil.rmtree("a/translations")
    with pytest.raises(UserError, match=r"valid\.jsonl\. Give --test_file"):
        run_evaluate(model=("a",))


def test_no_train_leaves_a_run_directory_with_both_sets(run_evaluate, dictionary):
    data = {
        "valid_file": write_aligned_files("valid"),
        "test_file": write_lines("t.en", ["Unknown."]) + write_lines("t.de", ["Unbekannt."]),
    }
    (system,) = run_evaluate(model=make_run("run"), train=False, output_dir="scored", **data)

    summary = json.loads(Path("scored/summary.json").read_text())
    assert (summary["steps"], summary["valid"]["bleu"], summary["test"]["bleu"], system["bleu"]) == (0, 100, 0, 0)
    assert summary["format_version"]
    assert read_curves(Path("scored"))["SacreBLEU/valid"] == [(0, 100)]
    assert Path("scored/translations/valid.txt").read_text(encoding="utf-8").splitlines() == GERMAN
    assert Path("scored/translations/test.txt").read_text() == "?\n"
    with pytest.raises(UserError):
        run_evaluate(model=("run",), train=False, output_dir="scored", **data)


def test_pretrained_and_random_models_are_scored_with_truncation_counts(run_evaluate):
    flags = {
        "model": (str(get_tiny_model_directory("marian")),),
        "valid_file": write_aligned_files("valid"),
        "max_target_length": 6,
    }

    def read_translations(name, **more):
        (system,) = run_evaluate(**flags, **more, train=False, output_dir=name)
        lines = Path(name, "translations/valid.txt").read_text(encoding="utf-8").split("\n")[:-1]
        assert system["chrf"] == pytest.approx(sacrebleu.corpus_chrf(lines, [GERMAN]).score)
        assert 0 < system["cut"] <= len(GERMAN)
        return lines

    random = read_translations("random", is_pretrained=False)
    assert read_translations("saved") != random == read_translations("again", is_pretrained=False)


def test_unused_output_flag_is_refused():
    with pytest.raises(UserError, match=r"does not use --output.*Redirect stdout"):
        parse_config(["evaluate", "--output", "scores.txt"])


def test_ter_counts_graphemes_in_scripts_without_spaces(run_evaluate):
    (system,) = run_evaluate(references=write_lines("ref", ["วันนี้อากาศดี"]), hypotheses=write_lines("out", ["วันนี้อากาศ"]))
    assert system["ter"] == pytest.approx(100 / 9)
    assert "tok:tercom+graphemes" in system["signatures"]["ter"]


def test_the_table_shows_normalization_of_any_system(capsys):
    decomposed = [unicodedata.normalize("NFD", line) for line in GERMAN]
    hypotheses = write_lines("nfc", GERMAN) + write_lines("nfd", decomposed)
    evaluate.execute_command(Config(mode="evaluate", references=write_lines("ref.de", GERMAN), hypotheses=hypotheses))
    table = " ".join(capsys.readouterr().out.split())
    assert "nfd 100.00 ± 0.00 100.00 ± 0.00 100.00 ± 0.00 0.00 ± 0.00" in table
    assert table.count("|unicode:NFC") == 4


def test_one_sentence_gets_no_significance_mark_and_no_interval(capsys):
    hypotheses = write_lines("worse", WORSE[:1]) + write_lines("better", GERMAN[:1])
    evaluate.execute_command(
        Config(mode="evaluate", references=write_lines("ref.de", GERMAN[:1]), hypotheses=hypotheses)
    )
    table = capsys.readouterr().out
    assert table.count("p = 1.000") == 4
    assert not {"*", "±"} & set(table)


def write_sgml(name, root, lines, order=(0, 1, 2)):
    documents = (f'<doc docid="d{index}"><p>\n<seg id="1">{lines[index]}</seg>\n</p></doc>' for index in order)
    return write_lines(name, [f'<{root} setid="demo" srclang="en" trglang="de">', *documents, f"</{root}>"])


@pytest.mark.parametrize("has_sources", [False, True])
def test_sgml_segments_align_by_id(run_evaluate, has_sources):
    references = write_sgml("ref.de.sgm", "refset", GERMAN)
    sources = write_sgml("src.en.sgm", "srcset", ENGLISH)
    flags = {"test_file": sources + references} if has_sources else {"references": references}
    hypotheses = write_sgml("out.sgm", "tstset", WORSE, order=(2, 0, 1)) + write_lines("out.txt", WORSE[:3])
    expected = sacrebleu.corpus_bleu(WORSE[:3], [GERMAN[:3]]).score
    assert [system["bleu"] for system in run_evaluate(hypotheses=hypotheses, **flags)] == pytest.approx([expected] * 2)
    with pytest.raises(UserError, match=r"other\.sgm lacks segment 1 of document d2"):
        run_evaluate(hypotheses=write_sgml("other.sgm", "tstset", WORSE, order=(0, 1, 3)), **flags)


def test_wmt_xml_supplies_every_system_and_every_complete_reference(run_evaluate):
    def format_side(tag, attributes, lines):
        segments = "".join(f'<seg id="{index}">{line}</seg>' for index, line in enumerate(lines, 1))
        return f"<{tag} {attributes}><p>{segments}</p></{tag}>"

    uppercase = [line.upper() for line in GERMAN]
    references = {"A": GERMAN, "B": uppercase, "C": WORSE[:2]}
    sides = [format_side("src", 'lang="en"', ENGLISH)]
    sides += [format_side("ref", f'lang="de" translator="{name}"', lines) for name, lines in references.items()]
    sides += [format_side("hyp", f'system="{name}"', lines) for name, lines in {"x": WORSE, "y": uppercase}.items()]
    path = write_lines("all.xml", ['<dataset id="demo"><doc id="d">', *sides, "</doc></dataset>"])
    systems = run_evaluate(hypotheses=path, references=path)
    expected = {"all.xml:x": sacrebleu.corpus_bleu(WORSE, [GERMAN, uppercase]).score, "all.xml:y": 100}
    assert {system["name"]: system["bleu"] for system in systems} == pytest.approx(expected)
    assert systems[0]["signature"].startswith("nrefs:2|")


def test_flag_overrides_stored_bleu_tokenizer(run_evaluate, dictionary):
    run, other_run = make_run("run", bleu_tokenizer="intl"), make_run("other")
    assert "|tok:intl|" in run_evaluate(model=run)[0]["signature"]
    assert "|tok:13a|" in run_evaluate(model=run + other_run, bleu_tokenizer="13a")[0]["signature"]
    with pytest.raises(UserError, match=r"intl for run, 13a for other\. Give --bleu_tokenizer"):
        run_evaluate(model=run + other_run)


def test_yaml_default_value_overrides_stored_option(dictionary):
    make_run("run", length_penalty=0.6, placeholder_pattern=["@@"], num_beams=2)

    def get_decoding(*yaml_lines):
        evaluate.execute_command(
            parse_config(["evaluate", "--model", "run", "--config", *write_lines("my.yaml", yaml_lines)])
        )
        decoding = dictionary.decoding
        return decoding.length_penalty, decoding.placeholder_patterns, decoding.num_beams

    assert get_decoding("temperature: 0.7", "epochs: 3", "output: text.de") == (0.6, ("@@",), 2)
    assert get_decoding("length_penalty: 1", "placeholder_pattern: []") == (1, (), 2)


def test_repeating_an_evaluation_inherits_from_the_run_again(run_evaluate, dictionary):
    run_evaluate(model=make_run("run", length_penalty=0.6), train=False, output_dir="scored")
    dictionary.decoding = None
    evaluate.execute_command(parse_config(["--config", "scored/config.yaml"]))
    assert dictionary.decoding.length_penalty == 0.6
