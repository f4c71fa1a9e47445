"""The end of a run: the final scores of the best model, the summary, the model card and the report."""

import atexit
import math
from pathlib import Path
from typing import Any

from accelerate import PartialState

from dragoman.training_func.inference import Translation
from dragoman.training_func.inference.snippets import render_transformers_snippet
from dragoman.training_func.models.devices import describe_device, get_memory_gb
from dragoman.training_func.reporting.html.page import write_report
from dragoman.training_func.reporting.model_card import render_model_card
from dragoman.training_func.reporting.outputs import TranslationOutputs, format_examples
from dragoman.training_func.training.trainer import Trainer
from dragoman.training_func.training.validation import DecodedSet
from dragoman.utils.config.yaml_file import FORMAT_VERSION, to_stored_value
from dragoman.utils.files import write_text
from dragoman.utils.logging import logger
from dragoman.utils.mirror import mirror_best_model
from dragoman.utils.run_directory import BEST, get_limits, write_summary, write_translations

_HPARAMS = ("model_name", "optimizer", "learning_rate", "scheduler", "batch_size", "batch_tokens", "dropout", "seed")
# Text unrelated to its references, such as one repeated word, scores below this.
_MIN_USABLE_CHRF = 15.0
# The loss of one training batch is a noisy estimate of the validation loss.
_BATCH_LOSS_MARGIN = 1.5


def score_best_model(trainer: Trainer) -> dict[str, Any]:
    """Write the run's results and return its summary. `summary.json` is written last, as it marks completion."""
    if trainer.early_stopping.should_stop():
        logger.info(f"Stopped early: no improvement in --patience ({trainer.config.patience}) consecutive validations.")
    decoded = trainer.translate_with_best_model()
    # At exit, since DDP can deadlock if it frees the process group as its last owner.
    if trainer.accelerator.num_processes > 1:
        atexit.register(PartialState().destroy_process_group)
    if not trainer.accelerator.is_main_process:
        return {}
    data, state, run_directory = trainer.data, trainer.initial_state, trainer.run_directory
    assert state.baseline
    baseline = DecodedSet([Translation(text) for text in state.baseline.translations], state.baseline.seconds)
    summary = _build_run_metadata(trainer) | {
        "baseline": trainer.validator.summarize_score(baseline, data.valid) | {"cut": state.baseline.cut}
    }
    outputs = {}
    for name, pairs in ("valid", data.valid), ("test", data.test):
        if pairs:
            summary[name] = trainer.validator.summarize_score(decoded[name], pairs)
            write_translations(run_directory, name, decoded[name].texts)
            is_truncated = [translation.is_truncated for translation in decoded[name].translations]
            baseline_texts = baseline.texts if name == "valid" and trainer.config.is_pretrained else None
            outputs[name] = TranslationOutputs(
                pairs.sources, pairs.references, decoded[name].texts, is_truncated, baseline_texts
            )
            if any(is_truncated):
                logger.warning(
                    f"{sum(is_truncated):,} of {len(pairs):,} {name} outputs were cut at --max_target_length "
                    f"({trainer.config.max_target_length})."
                )
    for name, pairs in data.extra_valid.items():
        scores = {
            "baseline": state.extra_baselines[name],
            "best": trainer.validator.summarize_score(decoded[name], pairs),
        }
        summary.setdefault("extra_valid", {})[name] = scores
        write_translations(run_directory, name, decoded[name].texts)

    summary |= {"best_metric": trainer.validator.get_best_metric(), "diverged": _has_diverged(trainer, summary)}
    _write_reports(trainer, summary, outputs)
    write_summary(run_directory, summary)
    logger.info("\n".join(["", *format_examples(outputs["valid"]), ""]))
    return summary


def _has_diverged(trainer: Trainer, summary: dict[str, Any]) -> bool:
    """Whether the saved model's chrF has collapsed, and its validation loss is above that of step 0."""
    chrf, baseline_chrf = summary["valid"]["chrf"], summary["baseline"]["chrf"]
    if chrf >= max(baseline_chrf / 2, _MIN_USABLE_CHRF):
        return False
    losses = trainer.monitor.valid_losses
    # --no-validate computes no validation loss at step 0.
    initial_loss = losses.get(0, trainer.monitor.first_train_loss * _BATCH_LOSS_MARGIN)
    if math.isfinite(initial_loss) and summary["best_step"] in losses:
        return losses[summary["best_step"]] > initial_loss
    return baseline_chrf >= _MIN_USABLE_CHRF and chrf < baseline_chrf / 2


def _build_run_metadata(trainer: Trainer) -> dict[str, Any]:
    config = trainer.config
    return {
        "format_version": FORMAT_VERSION,
        "run": str(trainer.run_directory.absolute()),
        "model": to_stored_value("model", config.model_name),
        **{name: getattr(config, name) for name in ("revision", "is_pretrained", "source_lang", "target_lang")},
        "arch": config.arch,
        "teachers": [to_stored_value("teacher", name) for name in (config.teacher, config.reverse_teacher) if name],
        "device": describe_device(trainer.accelerator),
        "precision": config.precision,
        "peak_gpu_gb": get_memory_gb(device) if (device := trainer.accelerator.device).type == "cuda" else None,
        "path": trainer.model.path,
        "limits": get_limits(config),
        "steps": trainer.step,
        "epochs": trainer.step / trainer.steps_per_epoch,
        "train_pairs": len(trainer.data.train),
        "train_tokens": trainer.metrics.train_tokens,
        "train_seconds": trainer.time_budget.train_seconds,
        "skipped_updates": trainer.metrics.skipped_updates,
        "best_step": trainer.early_stopping.best_step,
        "best_is_average": trainer.early_stopping.best_is_average,
        "num_beams": trainer.validator.final_options.num_beams,
    }


def _write_reports(trainer: Trainer, summary: dict[str, Any], outputs: dict[str, TranslationOutputs]) -> None:
    config, pair_tokenizer, run_directory = trainer.config, trainer.data.pair_tokenizer, trainer.run_directory
    hparams = {name: getattr(config, name) for name in _HPARAMS} | {"steps": summary["steps"]}
    final_metrics = {f"Final/{name}_bleu": summary[name]["bleu"] for name in ("baseline", *outputs)}
    trainer.monitor.log_hparams(hparams, final_metrics)
    trainer.monitor.flush()
    usage = render_transformers_snippet(Path(), pair_tokenizer, "Your sentence here.", trainer.validator.final_options)
    write_text(run_directory / BEST / "README.md", render_model_card(summary, usage))
    mirror_best_model(run_directory, config)
    languages, statistics = (pair_tokenizer.source_lang, pair_tokenizer.target_lang), trainer.data.statistics.to_dict()
    write_report(
        run_directory, summary, statistics, languages, outputs["valid"], outputs.get("test"), config.bleu_tokenizer
    )
