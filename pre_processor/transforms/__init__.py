"""Reversible transforms, which remove from a sentence what a model would corrupt and restore it in the translation."""

from typing import Protocol


class Transform[Context](Protocol):
    def apply(self, text: str) -> tuple[str, Context]:
        """Return the text for the model, and the context that `restore` needs."""

    def restore(self, text: str, context: Context) -> str:
        """Undo `apply` in a translation of its result."""
