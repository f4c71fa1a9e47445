"""Translation of text. Importing this package does not import torch or transformers."""

from dragoman.training_func.inference.loading import create_translator, load_saved_translator, resolve_languages
from dragoman.training_func.inference.options import GenerationOptions
from dragoman.training_func.inference.translator import Translation, Translator

__all__ = [
    "GenerationOptions",
    "Translation",
    "Translator",
    "create_translator",
    "load_saved_translator",
    "resolve_languages",
]
