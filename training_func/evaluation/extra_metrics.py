"""`--metrics`: any metric that the evaluate package can load."""

__lazy_modules__ = ["evaluate"]

import inspect
import json
from dataclasses import replace
from typing import Any

import evaluate

from dragoman.training_func.evaluation.datasets import EvaluationSet
from dragoman.training_func.evaluation.metrics import normalize_lines
from dragoman.utils.errors import UserError
from dragoman.utils.languages import parse_language
from dragoman.utils.logging import logger


class ExtraMetric:
    def __init__(self, name: str) -> None:
        self.name = name
        try:
            self._module = evaluate.load(name, keep_in_memory=True)
        except Exception as error:  # Loading runs the metric's own script, which can raise anything.
            raise UserError(
                f"--metrics {name} could not be loaded: {error} "
                "Give a name on the Hub, which needs the network, or a directory NAME that holds NAME.py."
            ) from error

    def compute(self, translations: list[str], evaluation_set: EvaluationSet) -> dict[str, Any]:
        inputs = self._build_inputs(
            replace(evaluation_set, references=list(map(normalize_lines, evaluation_set.references)))
        )
        try:
            result = self._module.compute(predictions=normalize_lines(translations), **inputs)
            return json.loads(json.dumps(dict(result), default=lambda array: array.tolist()))
        except Exception as error:
            raise UserError(f"--metrics {self.name} failed: {error}. Use a metric that compares texts.") from error

    def _build_inputs(self, evaluation_set: EvaluationSet) -> dict[str, Any]:
        """Build the inputs that the metric declares. It may declare several feature schemas."""
        schemas = self._module.features if isinstance(self._module.features, list) else [self._module.features]
        inputs: dict[str, Any] = {}
        if any(hasattr(schema.get("references"), "feature") for schema in schemas):
            inputs["references"] = [list(references) for references in zip(*evaluation_set.references, strict=True)]
        elif "references" in schemas[0]:
            inputs["references"] = evaluation_set.references[0]
            if len(evaluation_set.references) > 1:
                logger.warning(f"--metrics {self.name} takes one reference, so it uses the first.")
        if "sources" in schemas[0]:
            if evaluation_set.sources is None:
                raise UserError(f"--metrics {self.name} needs the sources. Give --test_file.")
            inputs["sources"] = normalize_lines(evaluation_set.sources)
        if "lang" in inspect.signature(self._module._compute).parameters:
            inputs["lang"] = parse_language(evaluation_set.languages[1])
        return inputs
