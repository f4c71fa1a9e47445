import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

from dragoman.pre_processor.model_files import find_model
from dragoman.pre_processor.tokenization.loading import load_pair_tokenizer
from dragoman.training_func.inference import GenerationOptions, load_saved_translator, resolve_languages
from dragoman.training_func.models.loading import load_model, save_model
from dragoman.utils.cache.disk_cache import EVICTION_POLICIES, DiskCache, EvictionPolicy, release_entries
from dragoman.utils.config.schema import DEFAULT_MODEL, Config
from dragoman.utils.errors import UserError
from tests.support.tiny_models import ENGLISH, GERMAN, find_tiny_model
from tests.training_func.inference.test_engines import LIMIT, LINES, load_perturbed_model, plain, text_of, texts


@pytest.fixture
def directory(tmp_path):
    save_model(*load_perturbed_model("flan-t5"), tmp_path / "model")
    return tmp_path / "model"


def translate(directory, **flags):
    release_entries()
    config = Config(mode="translate", cache_dir=str(directory.parent / "cache"), **{"device": "cpu", **flags})
    with load_saved_translator(config, find_model(str(directory)), "en", "de") as translator:
        return texts(translator.translate(LINES, GenerationOptions(max_length=LIMIT)))


def entries(directory):
    return list((directory.parent / "cache" / "models").iterdir())


def expected(model, pair_tokenizer):
    return [text_of(pair_tokenizer, plain(model, pair_tokenizer, line)) for line in LINES]


def test_a_cached_model_translates_without_torch_or_transformers(directory):
    assert translate(directory) == expected(*load_perturbed_model("flan-t5"))
    script = f"""
import sys
import main
from dragoman.training_func.commands.translate import execute_command
from dragoman.utils.config.schema import Config
execute_command(Config(mode="translate", model=({str(directory)!r},), device="cpu", num_beams=1,
                cache_dir={str(directory.parent / "cache")!r}, max_target_length={LIMIT}))
print(sorted({{"torch", "transformers", "datasets", "pandas"}} & set(sys.modules)))
"""
    root = Path(__file__).parents[3]
    done = subprocess.run([sys.executable, "-c", script], input=LINES[0], capture_output=True, text=True, cwd=root)
    line, imported = done.stdout.splitlines()
    assert (" ".join(line.split()), imported) == (expected(*load_perturbed_model("flan-t5"))[0], "[]")


def test_a_model_saved_again_in_place_is_converted_again(directory):
    translate(directory)
    shutil.rmtree(directory)
    save_model(*load_perturbed_model("t5"), directory)
    assert translate(directory) == expected(*load_perturbed_model("t5"))


def test_a_damaged_entry_is_rebuilt(directory):
    before = translate(directory)
    (entries(directory)[0] / "model.bin").write_bytes(b"half")
    assert translate(directory) == before


def test_cache_removes_stale_partial_entries(directory):
    cache = DiskCache(directory.parent / "cache", "models")
    stale_directory = cache.get_path(f".partial-0-{'a' * 32}")
    stale_directory.mkdir(parents=True)
    with cache.write_entry("b" * 32) as active_directory:
        translate(directory)
        assert (stale_directory.exists(), active_directory.exists()) == (False, True)


def test_prefix_and_precision_have_their_own_entries_and_old_ones_go(directory, monkeypatch):
    monkeypatch.setitem(EVICTION_POLICIES, "models", EvictionPolicy(max_entries=2))
    assert translate(directory) != translate(directory, prefix="")
    translate(directory, precision="int8")
    small, large = sorted((entry / "model.bin").stat().st_size for entry in entries(directory))
    assert small < large / 2


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"device": "tpu9"}, "--device tpu9"),
        ({"device": "meta"}, "--device meta"),
        ({"precision": "fp16"}, "overflow"),
        ({"precision": "int8", "device": "cuda"}, "CPU"),
    ],
)
def test_a_device_or_precision_that_cannot_work_is_refused(directory, flags, message):
    with pytest.raises(UserError, match=message):
        translate(directory, **flags)


def test_an_m2m100_with_a_plain_tokenizer_and_no_language_token_is_served(tmp_path):
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    special = {"bos_token": "<s>", "pad_token": "<pad>", "eos_token": "</s>"}
    trainer = trainers.BpeTrainer(vocab_size=150, special_tokens=list(special.values()), show_progress=False)
    backend.train_from_iterator(ENGLISH + GERMAN, trainer)
    backend.post_processor = processors.TemplateProcessing(single="$A </s>", special_tokens=[("</s>", 2)])
    transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **special).save_pretrained(tmp_path / "new")
    shape = load_perturbed_model("nllb")[0].config.to_dict() | {"vocab_size": 150, "init_std": 0.5}
    torch.manual_seed(0)
    transformers.M2M100ForConditionalGeneration(transformers.M2M100Config(**shape)).save_pretrained(tmp_path / "new")
    source = find_model(str(tmp_path / "new"))
    pair_tokenizer = load_pair_tokenizer(source, "en", "de")
    translations = expected(load_model(source, pair_tokenizer), pair_tokenizer)
    translations[LINES.index("Čeština")] = "Čeština"  # This tokenizer lacks its letters, so it passes through.
    assert translate(tmp_path / "new") == translations


def test_t5_small_translates_long_lines_several_sentences_and_tags_whole():
    long = (
        "After the long winter, the farmers in the northern valleys repaired their fences, cleaned the stables, "
        "bought new seed at the market, planted potatoes and barley on the steep fields above the river, and then "
        "waited for many weeks with their families and neighbours for the first warm rain of the year."
    )
    lines = [long, "The house is red. The dog sleeps. I like music.", "Click <b>Save</b> to keep {name} and %s."]
    with load_saved_translator(Config(device="cpu"), find_model(DEFAULT_MODEL), "en", "de") as translator:
        whole, sentences, tagged = translator.translate(lines, GenerationOptions())
        assert len(translator.pair_tokenizer.encode_targets([whole.text])[0]) > 60
    assert not whole.is_truncated
    assert "Regen" in whole.text
    assert all(word in sentences.text for word in ("Haus", "Hund", "Musik"))
    assert all(part in tagged.text for part in ("Klicken", "<b>Speichern</b>", "{name}", "%s"))


def test_prefix_sets_default_languages():
    assert resolve_languages(Config(prefix="translate English to French: "), find_tiny_model("t5")) == ("en", "fr")


def test_cached_conversion_repeats_language_warnings(tmp_path, capsys):
    for is_cached in (False, True):
        with load_saved_translator(Config(cache_dir=str(tmp_path)), find_tiny_model("bart"), "en", "de"):
            log = capsys.readouterr().err
        assert log.count("Warning: Cannot verify") == 1 and ("Converting" not in log) == is_cached
