"""Saves and loads the best model: `best/` and `model_state.pt`."""

import shutil
from pathlib import Path
from typing import Any

import torch

from dragoman.pre_processor.corpus.source_history import HISTORY_FILE
from dragoman.pre_processor.tokenization.tokenizer import PairTokenizer
from dragoman.training_func.models.loading import save_model
from dragoman.training_func.models.weights import broadcast_weights, get_cpu_state_dict
from dragoman.utils.checksums import write_directory
from dragoman.utils.config.schema import MODEL_DECODING, Config
from dragoman.utils.files import write_file_atomically
from dragoman.utils.logging import is_main_process
from dragoman.utils.mirror import mirror_best_model
from dragoman.utils.run_directory import BEST, MODEL_STATE


def save_best_model(run_directory: Path, config: Config, model: Any, pair_tokenizer: PairTokenizer) -> None:
    if not is_main_process():
        return
    pair_tokenizer = pair_tokenizer.replace_decoding({name: getattr(config, name) for name in MODEL_DECODING})
    # Both are written before either is renamed, so a full disk leaves the previous two. torch.save gets a file object,
    # because with a path it reports a full disk as an obscure RuntimeError.
    with (
        write_directory(run_directory / BEST) as directory,
        write_file_atomically(run_directory / MODEL_STATE) as temporary_path,
        temporary_path.open("wb") as file,
    ):
        save_model(model, pair_tokenizer, directory)
        # A copy of the model can then report its training overlap. A run of release 0.3.0 has no hashes.
        if (run_directory / HISTORY_FILE).exists():
            shutil.copyfile(run_directory / HISTORY_FILE, directory / HISTORY_FILE)
        torch.save(get_cpu_state_dict(model), file)
    mirror_best_model(run_directory, config)


def load_best_model(run_directory: Path, model: Any) -> Any:
    if is_main_process():
        model.load_state_dict(torch.load(run_directory / MODEL_STATE, weights_only=True, mmap=True))
    return broadcast_weights(model)
