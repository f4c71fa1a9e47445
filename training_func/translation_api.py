"""A loaded model that translates lists of strings, for Python callers and for the `translate` command."""

__lazy_modules__ = ["dragoman.pre_processor.formats.in_memory", "dragoman.training_func.api_call"]

import os
import threading
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import fields
from typing import Any, Self

from dragoman.pre_processor.formats.in_memory import check_texts
from dragoman.pre_processor.model_files import ModelFiles, find_model
from dragoman.training_func.api_call import open_api_call
from dragoman.training_func.inference import GenerationOptions, Translation, load_saved_translator, resolve_languages
from dragoman.utils.config.resolution import resolve_config
from dragoman.utils.config.schema import FINAL_BEAMS, Config, DecodingOptions
from dragoman.utils.errors import UserError
from dragoman.utils.global_state import hold_cache_entries
from dragoman.utils.logging import logger

_MIN_TEXTS_FOR_PROGRESS = 50
# These select the input or the output format of the command.
_COMMAND_OPTIONS = ("input", "output", "encoding", "json", "n_best", "scores")
_BATCH_OPTIONS = {"max_target_length", "seed", *(it.name for it in fields(DecodingOptions))} - {*_COMMAND_OPTIONS}


def load_translator(model: str | os.PathLike[str], **options: Any) -> "TextTranslator":
    """Load a Hub model, a model directory or a run directory. Use the result in a `with` block, or `close` it.

    The keywords are the flags of `translate`. Raises `UserError` for invalid input.
    """
    if names := [name for name in _COMMAND_OPTIONS if name in options]:
        raise UserError(f"load_translator does not take {names[0]}: translate_batch returns one string for each text.")
    keywords = {"model": model, **options}
    with open_api_call(keywords, "translate") as (config, _), ExitStack() as cleanup:
        translator = cleanup.enter_context(
            TextTranslator(config, find_model(config.model_name, config.revision), keywords)
        )
        # Lazy imports and CTranslate2's first computation read and change process-wide settings.
        translator._translator.translate(["a"], GenerationOptions(max_length=2))
        cleanup.pop_all()
        return translator


class TextTranslator:
    """Create it with `load_translator`. Several threads may share it; their calls run one at a time."""

    def __init__(self, config: Config, model_files: ModelFiles, keywords: Mapping[str, Any] | None = None) -> None:
        self._model_files, self._keywords = model_files, dict(keywords or {})
        self._default_options = GenerationOptions.from_model(config, model_files, FINAL_BEAMS)
        self._lock, self._is_closed = threading.Lock(), False
        self.source_lang, self.target_lang = languages = resolve_languages(config, model_files)
        with ExitStack() as cleanup:
            cleanup.enter_context(hold_cache_entries())
            self._translator = cleanup.enter_context(load_saved_translator(config, model_files, *languages))
            self._cleanup = cleanup.pop_all()
        self.engine_name = self._translator.engine_name

    def translate_batch(self, texts: Iterable[str], **options: Any) -> list[str]:
        """Return one translation for each text, in order. Decoding keywords override those of `load_translator`."""
        if isinstance(texts, str) or not isinstance(texts, Iterable):
            raise UserError(f"texts must be a list of strings, not {texts!r:.80}. For one text, pass [text].")
        texts = list(texts)
        check_texts(texts, "texts")
        translations = self.translate_lines(texts, "Translating", self._resolve_options(options) if options else None)
        for index, translation in enumerate(translations):
            warn_about_translation(translation, f"texts[{index}]")
        return [translation.text for translation in translations]

    def translate_lines(
        self, lines: list[str], description: str, options: GenerationOptions | None = None
    ) -> list[Translation]:
        with self._lock:
            if self._is_closed:
                raise UserError("The translator is closed. Use it inside its `with` block, or load it again.")
            has_progress = len(lines) >= _MIN_TEXTS_FOR_PROGRESS
            return self._translator.translate(
                lines, options or self._default_options, description if has_progress else None
            )

    def close(self) -> None:
        """Free the model."""
        with self._lock:
            self._is_closed = True
            self._cleanup.close()
            vars(self).pop("_translator", None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _resolve_options(self, overrides: Mapping[str, Any]) -> GenerationOptions:
        if names := sorted(overrides.keys() - _BATCH_OPTIONS):
            raise UserError(f"translate_batch does not take {names[0]}, only {', '.join(sorted(_BATCH_OPTIONS))}.")
        config = resolve_config({**self._keywords, **overrides}, "translate")
        return GenerationOptions.from_model(config, self._model_files, FINAL_BEAMS)


def warn_about_translation(translation: Translation, location: str) -> None:
    if translation.is_truncated:
        logger.warning(f"{location}: the translation was cut at the length limit. See --max_target_length.")
    if translation.is_untranslated:
        logger.warning(f"{location}: the model's output is empty for all or part of it. That text is missing.")
    if translation.broken_placeholders:
        logger.warning(f"{location}: {' '.join(translation.broken_placeholders)} did not come through intact.")
