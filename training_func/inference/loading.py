"""Make a Translator from a model in memory or on disk, with the fastest engine that serves it.

torch and transformers take seconds to import, so they are imported only where the cache has no converted model.
"""

__lazy_modules__ = [
    "dragoman.training_func.inference.engines.conversion",
    "dragoman.training_func.inference.engines.generate_engine",
    "dragoman.training_func.inference.engines.selection",
    "dragoman.training_func.models.devices",
    "dragoman.training_func.models.loading",
]

import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

import ctranslate2

from dragoman.pre_processor.corpus.sources import fill_default_languages, get_known_languages
from dragoman.pre_processor.model_families import get_model_family
from dragoman.pre_processor.model_files import ModelFiles
from dragoman.pre_processor.tokenization.language_support import find_prefix_languages
from dragoman.pre_processor.tokenization.loading import load_pair_tokenizer, report_language_tokens
from dragoman.pre_processor.tokenization.tokenizer import PairTokenizer
from dragoman.training_func.inference.engines import conversion_cache
from dragoman.training_func.inference.engines.base import GenerationConstraints
from dragoman.training_func.inference.engines.conversion import can_convert, convert_model
from dragoman.training_func.inference.engines.ctranslate2_engine import CTranslate2Engine
from dragoman.training_func.inference.engines.generate_engine import GenerateEngine
from dragoman.training_func.inference.engines.selection import create_torch_engine, move_for_decoding
from dragoman.training_func.inference.temporary_directory import create_temporary_directory
from dragoman.training_func.inference.translator import Translator
from dragoman.training_func.models.devices import find_device
from dragoman.training_func.models.loading import load_model
from dragoman.utils.config.schema import InferenceOptions
from dragoman.utils.errors import UserError
from dragoman.utils.host import count_usable_cores
from dragoman.utils.logging import logger

if TYPE_CHECKING:
    from transformers import PreTrainedModel

# Smaller batches reread the weights more often, and larger ones fall out of the processor's cache.
_BATCH_TOKENS = 3584
_LIVE_BATCH_TOKENS = 2048  # a little slower, but it shares memory with the optimizer
_WARNINGS_FILE = "language_warnings.txt"  # in a cache entry, to repeat the warnings of the conversion


def create_translator(
    model: "PreTrainedModel",
    pair_tokenizer: PairTokenizer,
    threads: int,
    cache: Path | None = None,
    precision: str = "auto",
) -> Translator:
    """Translate with the model's current weights on its device, in fp32 on a CPU. The model stays as it is.

    The converted copy goes to `cache` if there is one, since the system's temporary directory may be held in memory.
    """
    if model.device.type != "cpu" or not can_convert(model):
        return Translator(
            create_torch_engine(model, GenerationConstraints.from_model(model, pair_tokenizer), precision),
            pair_tokenizer,
        )
    # Through a file: handing over bytes would hold the weights in memory three more times.
    with ExitStack() as cleanup:
        directory = cleanup.enter_context(create_temporary_directory(cache or Path(tempfile.gettempdir())))
        convert_model(model, pair_tokenizer, directory)
        engine = CTranslate2Engine(directory, threads, _LIVE_BATCH_TOKENS)
        return Translator(engine, pair_tokenizer, on_close=cleanup.pop_all().close)


def create_reference_translator(model: "PreTrainedModel", pair_tokenizer: PairTokenizer) -> Translator:
    return Translator(GenerateEngine(model, GenerationConstraints.from_model(model, pair_tokenizer)), pair_tokenizer)


def load_converted_translator(directory: Path) -> Translator:
    """Translate with a directory that holds a converted model and its tokenizer."""
    pair_tokenizer = PairTokenizer.load_saved(directory)
    with ThreadPoolExecutor(1) as executor:  # The tokenizer is built while the weights load.
        executor.submit(lambda: pair_tokenizer.backends)
        return Translator(CTranslate2Engine(directory, count_usable_cores(), _BATCH_TOKENS), pair_tokenizer)


def load_saved_translator(
    options: InferenceOptions, model_files: ModelFiles, source_lang: str, target_lang: str, prefers_int8: bool = False
) -> Translator:
    """Translate with a saved model, as --precision, --device, --prefix and --prompt say."""
    get_model_family(model_files.model_type).check_precision(options.precision)
    device = _resolve_device(options)
    quantization = "int8" if options.precision == "int8" or prefers_int8 else "float32"
    entry = conversion_cache.get_cache_entry(
        options, model_files, [source_lang, target_lang, options.prefix, options.prompt, quantization]
    )
    if device == "cpu" and conversion_cache.open_entry(entry):
        translator = load_converted_translator(entry)
        for warning in (entry / _WARNINGS_FILE).read_text(encoding="utf-8").splitlines():
            logger.warning(warning)
        report_language_tokens(translator.pair_tokenizer)
        return translator
    pair_tokenizer = load_pair_tokenizer(model_files, source_lang, target_lang, options.prefix, prompt=options.prompt)
    model = load_model(model_files, pair_tokenizer)
    if device != "cpu" or not can_convert(model):
        if options.precision == "int8":
            raise UserError(
                f"--precision int8 needs CTranslate2, which does not serve this {model_files.model_type} model. "
                "Remove it."
            )
        constraints = GenerationConstraints.from_model(model, pair_tokenizer)
        model = move_for_decoding(model, constraints, device, options.precision)
        return Translator(create_torch_engine(model, constraints, options.precision), pair_tokenizer)
    logger.info(f"Converting {model_files.name} for fast decoding. The result is cached.")
    with conversion_cache.write_entry(entry) as directory:
        convert_model(model, pair_tokenizer, directory, quantization)
        pair_tokenizer.save(directory)
        (directory / _WARNINGS_FILE).write_text("\n".join(pair_tokenizer.language_warnings), encoding="utf-8")
    del model
    return load_converted_translator(entry)


def resolve_languages(options: InferenceOptions, model_files: ModelFiles) -> tuple[str, str]:
    """The languages where no data names them: from the flags, else from --prefix or the model, else en and de."""
    known = get_known_languages(
        options, find_prefix_languages(model_files, options.prefix) or model_files.default_languages
    )
    languages = fill_default_languages(known)
    if not all(known):
        logger.info(
            f"Assuming {languages[0]} to {languages[1]}. --source_lang and --target_lang choose other languages."
        )
    return languages


def _resolve_device(options: InferenceOptions) -> str:
    if options.precision == "int8":
        if options.device not in ("auto", "cpu"):
            raise UserError(f"--precision int8 runs on the CPU. Remove it, or --device {options.device}.")
        return "cpu"
    if options.device == "cpu" or (options.device == "auto" and ctranslate2.get_cuda_device_count() == 0):
        return "cpu"
    return str(find_device(options.device))
