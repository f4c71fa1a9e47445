"""Dragoman: train a translation model from a parallel corpus with one command. See `python main.py --help`.

torch takes seconds to import, so it is imported only after the flags, the model and the files have been validated.
"""

__lazy_modules__ = [
    "dragoman.pre_processor.formats.in_memory",
    "dragoman.pre_processor.pre_processor",
    "dragoman.training_func.api_call",
    "dragoman.training_func.evaluation_api",
    "dragoman.training_func.models.devices",
    "dragoman.training_func.training.finish",
    "dragoman.training_func.training.inputs",
    "dragoman.training_func.training.resume",
    "dragoman.training_func.training.builder",
    "dragoman.training_func.reporting.tensorboard_server",
    "dragoman.utils.mirror",
]

import importlib
import importlib.util
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

if not __package__ and "dragoman" not in sys.modules:
    # Run from a checkout, whose directory may have any name: register it as the `dragoman` package.
    _spec = importlib.util.spec_from_file_location("dragoman", Path(__file__).resolve().with_name("__init__.py"))
    assert _spec and _spec.loader
    sys.modules["dragoman"] = importlib.util.module_from_spec(_spec)
    _spec.loader.exec_module(sys.modules["dragoman"])

from dragoman.utils.logging import logger, silence_libraries

if not __package__:
    silence_libraries()  # Before Python 3.15 the imports below are eager.

from dragoman.pre_processor.formats.in_memory import store_in_memory_data
from dragoman.pre_processor.pre_processor import tokenize_datasets
from dragoman.training_func.api_call import open_api_call
from dragoman.training_func.evaluation_api import evaluate_systems
from dragoman.training_func.models.devices import all_gather_object, create_accelerator
from dragoman.training_func.reporting.summary import print_summary
from dragoman.training_func.reporting.tensorboard_server import serve_dashboard_if_enabled
from dragoman.training_func.training.builder import build_trainer
from dragoman.training_func.training.finish import score_best_model
from dragoman.training_func.training.inputs import find_model_and_data, load_initial_tokenizer
from dragoman.training_func.training.resume import prepare_run_directory, reopen_finished_run, select_checkpoint
from dragoman.utils.arg_parser import parse_config
from dragoman.utils.config.schema import Config
from dragoman.utils.host import limit_tokenizer_threads, reset_allocator
from dragoman.utils.launcher import count_processes_to_launch, has_launcher, is_rank, launch_ranks, run_rank
from dragoman.utils.mirror import check_mirror
from dragoman.utils.process import (
    block_torch_import,
    configure_process,
    delay_errors_on_other_ranks,
    log_resume_hint_on_stop,
    run_command,
)
from dragoman.utils.run_directory import load_finished_summary, open_run_directory


def main(argv: Sequence[str] | None = None) -> int:
    """The command line. Without `argv` it reads `sys.argv`, and assumes that the process exits afterwards."""
    start_time = time.monotonic()

    def dispatch_command() -> None:
        config = parse_config(argv)
        limit_tokenizer_threads(config.num_workers)
        if config.mode == "train":
            print_summary(*run_training(config, start_time), config.json)
            return
        # datasets imports torch if its name is in sys.modules.
        needs_torch = config.teacher or config.reverse_teacher or config.dataset
        if argv is None and config.mode == "inspect" and not needs_torch:
            block_torch_import()
        importlib.import_module(f"dragoman.training_func.commands.{config.mode}").execute_command(config)

    if argv is None:
        configure_process()
    return run_command((lambda: run_rank(run_training)) if has_launcher() else dispatch_command)


def train_model(**options: Any) -> dict[str, Any]:
    """Train a model, and return the content of its `summary.json`. `summary["run"]` is the run directory.

    The keywords are the flags of `train`. Those that take files also take pairs or a `Dataset`.
    Raises `UserError` for invalid input. Ctrl-C saves a checkpoint and raises `KeyboardInterrupt`.
    """
    start_time = time.monotonic()
    with (
        open_api_call(options, "train") as (config, format_name),
        delay_errors_on_other_ranks(),
        ExitStack() as cleanup,
    ):
        if config.mode == "evaluate":  # train=False
            return evaluate_systems(config, format_name)
        cleanup.callback(reset_allocator)
        _, summary = run_training(config, start_time)
        return all_gather_object(summary)[0] if is_rank() else summary


def run_training(config: Config, start_time: float) -> tuple[Path, dict[str, Any]]:
    """Start or resume a run, on one rank or several. Return its directory and its summary."""
    if (process_count := count_processes_to_launch(config.num_processes)) > 1:
        directory_name, summary = launch_ranks(Path(__file__), (config, start_time), process_count)
        return Path(directory_name), summary
    with (
        open_run_directory(config) as run_directory,
        store_in_memory_data(config, run_directory) as config,
        log_resume_hint_on_stop(run_directory),
    ):
        if summary := load_finished_summary(run_directory, config):
            reopen_finished_run(config, run_directory, summary, start_time)
        return run_directory, summary or train_and_score(config, run_directory, start_time)


def train_and_score(config: Config, run_directory: Path, start_time: float) -> dict[str, Any]:
    check_mirror(run_directory, config)
    checkpoint = select_checkpoint(run_directory) if config.resume else None
    model_files, corpora = find_model_and_data(config, checkpoint, start_time)

    accelerator = create_accelerator(config, model_files.model_type)
    pair_tokenizer = load_initial_tokenizer(config, checkpoint, model_files, corpora)
    data = tokenize_datasets(config, corpora, pair_tokenizer, checkpoint)
    logger.info("\n".join(data.statistics.format_summary()))

    with serve_dashboard_if_enabled(config, run_directory):
        trainer = build_trainer(
            config, run_directory, checkpoint, model_files, pair_tokenizer, data, accelerator, start_time
        )
        prepare_run_directory(trainer, checkpoint, start_time)
        with trainer.checkpoint_on_interrupt():
            while not trainer.should_stop():
                trainer.train_epoch()
                if trainer.should_validate():
                    result = trainer.validate()
                    trainer.log_validation(result)
                    trainer.save_checkpoint_if_due()
                    if result.is_best:
                        trainer.save_best_model()
        return score_best_model(trainer)


if __name__ == "__main__":
    sys.exit(main())
