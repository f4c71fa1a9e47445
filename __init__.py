"""Dragoman: train a translation model from a parallel corpus. Each public name is imported at its first use."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dragoman.main import train_model
    from dragoman.training_func.evaluation_api import evaluate_model
    from dragoman.training_func.translation_api import TextTranslator, load_translator
    from dragoman.utils.errors import UserError

__version__ = "0.4.0"
__all__ = ["TextTranslator", "UserError", "__version__", "evaluate_model", "load_translator", "train_model"]

_MODULE_NAMES = {
    "TextTranslator": "training_func.translation_api",
    "UserError": "utils.errors",
    "evaluate_model": "training_func.evaluation_api",
    "load_translator": "training_func.translation_api",
    "train_model": "main",
}

if not TYPE_CHECKING:  # A type checker would accept any attribute name.

    def __getattr__(name: str) -> object:
        if name not in _MODULE_NAMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_MODULE_NAMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
