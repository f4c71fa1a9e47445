"""The run directory of `--no-train`: a run with 0 steps, which TensorBoard shows beside trained runs."""

from typing import Any

from dragoman.training_func.evaluation.comparison import System, SystemResult
from dragoman.training_func.evaluation.datasets import EvaluationSet
from dragoman.training_func.reporting.tensorboard import TensorBoardLogger
from dragoman.training_func.reporting.tensorboard_server import format_tensorboard_command
from dragoman.utils.config.schema import Config
from dragoman.utils.logging import logger
from dragoman.utils.run_directory import create_run_directory, write_config, write_summary, write_translations

_TAGS = {"SacreBLEU": "bleu", "chrF": "chrf", "LengthRatio": "length_ratio"}


class EvaluationRun:
    def __init__(self, config: Config) -> None:
        self._directory = create_run_directory(config)
        self._summary: dict[str, Any] = {"steps": 0, "train_tokens": 0, "train_seconds": 0}
        self._config = config

    def add_results(self, evaluation_set: EvaluationSet, systems: list[System], results: list[SystemResult]) -> None:
        """The first system's scores are the run's. The translations of the others get numbered names."""
        write_config(self._directory, self._config)  # Deferred, so that an error leaves the directory reusable.
        for number, system in enumerate(systems, 1):
            name = evaluation_set.name if number == 1 else f"{evaluation_set.name}-{number}"
            write_translations(self._directory, name, system.translations)
        source_lang, target_lang = evaluation_set.languages
        self._summary |= {"source_lang": source_lang, "target_lang": target_lang, "model": systems[0].name}
        self._summary |= {evaluation_set.name: results[0], "systems": results}
        tensorboard_logger = TensorBoardLogger(self._directory)
        tensorboard_logger.log_scalars(
            0, {f"{tag}/{evaluation_set.name}": results[0][key] for tag, key in _TAGS.items()}
        )
        tensorboard_logger.flush()

    def write_summary(self) -> None:
        write_summary(self._directory, self._summary)
        logger.info(
            f"Scores and translations: {self._directory}\nTensorBoard: {format_tensorboard_command(self._directory)}"
        )
