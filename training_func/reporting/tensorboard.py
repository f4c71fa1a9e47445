"""TensorBoard logging: scalars, sample translations, corpus statistics, settings and HParams."""

__lazy_modules__ = ["tensorboard.plugins.hparams.summary_v2"]

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary, SummaryMetadata
from tensorboard.compat.proto.tensor_pb2 import TensorProto
from tensorboard.plugins.custom_scalar import layout_pb2
from tensorboard.plugins.hparams.summary_v2 import HParam, Metric, hparams_config_pb, hparams_pb

from dragoman.training_func.reporting import markdown
from dragoman.training_func.reporting.event_log import EventLog, read_events

Curves = dict[str, list[tuple[int, float]]]

# Section -> chart -> a pattern for the tags drawn in it.
LAYOUT = {
    "Is it learning?": {
        "Loss (lower is better)": "Loss/.*",
        "BLEU (higher is better)": "SacreBLEU/.*",
        "chrF (higher is better)": "chrF/.*",
    },
    "Is it healthy?": {
        "Length ratio (near 1)": "LengthRatio/valid",
        "Gradient norm": "Optimizer/gradient_norm",
        "Learning rate": "Optimizer/learning_rate",
    },
    "Is it fast?": {"Tokens a second": "Speed/tokens_per_second", "Memory (GB)": "Speed/memory_gb"},
}
_LAYOUT_TAG = "custom_scalars__config__"


class TensorBoardLogger:
    """Writes without buffering, so a killed process loses no event and a full disk raises OSError in the caller.

    With `resume_step`, events after that step are removed.
    """

    def __init__(self, directory: Path, resume_step: int | None = None) -> None:
        self._event_log = EventLog(
            directory, should_keep=lambda event: resume_step is None or _is_kept_on_resume(event, resume_step)
        )
        self._last_step = resume_step or 0
        self._event_log.append_summary(
            0, _build_string_summary(_LAYOUT_TAG, "custom_scalars", _build_layout().SerializeToString())
        )

    def log_scalars(self, step: int, values: Mapping[str, float]) -> None:
        self._last_step = step
        scalars = [Summary.Value(tag=tag, simple_value=float(value)) for tag, value in values.items()]
        self._event_log.append_summary(step, Summary(value=scalars))

    def log_samples(
        self, step: int, sources: Sequence[str], references: Sequence[str], translations: Sequence[str]
    ) -> None:
        rows = zip(sources, references, translations, strict=True)
        self._log_markdown(step, "Samples", markdown.format_table(["Source", "Reference", "Translation"], rows))

    def log_text(self, tag: str, lines: Iterable[str]) -> None:
        self._log_markdown(0, tag, "\n\n".join(map(markdown.escape_text, lines)))

    def log_config(self, settings: Mapping[str, Any], commit: str | None) -> None:
        rows = [("git commit", commit or "none"), *settings.items()]
        self._log_markdown(0, "Config", markdown.format_table(["Setting", "Value"], rows))

    def log_hparams(self, settings: Mapping[str, Any], metrics: Mapping[str, float]) -> None:
        """Make the run a row of the HParams table."""
        hparams = {
            name: value if isinstance(value, bool | int | float) else str(value)
            for name, value in settings.items()
            if value is not None
        }
        # Without this config, TensorBoard shows no metric columns when its logdir is a single run.
        self._event_log.append_summary(0, hparams_config_pb(list(map(HParam, settings)), list(map(Metric, metrics))))
        self._event_log.append_summary(
            0, hparams_pb(hparams, trial_id="")
        )  # An empty id names the row after the run's directory.
        self.log_scalars(self._last_step, metrics)

    def flush(self) -> None:
        """Sync the event file, so that it is as durable as a checkpoint."""
        self._event_log.sync_to_disk()

    def _log_markdown(self, step: int, tag: str, text: str) -> None:
        self._event_log.append_summary(step, _build_string_summary(tag, "text", text.encode(errors="replace")))


def read_curves(directory: Path) -> Curves:
    """Each tag's (step, value) points. As in TensorBoard, a point replaces those at its own and later steps."""
    curves: Curves = {}
    for event in read_events(directory):
        for value in event.summary.value:
            if value.HasField("simple_value"):
                points = curves.setdefault(value.tag, [])
                while points and points[-1][0] >= event.step:
                    points.pop()
                points.append((event.step, value.simple_value))
    return curves


def _is_kept_on_resume(event: Event, resume_step: int) -> bool:
    # TensorBoard shows a run's first HParams only, and a resume may change them.
    is_hparams = any(value.metadata.plugin_data.plugin_name == "hparams" for value in event.summary.value)
    return event.step <= resume_step and not is_hparams


def _build_string_summary(tag: str, plugin: str, content: bytes) -> Summary:
    metadata = SummaryMetadata(plugin_data=SummaryMetadata.PluginData(plugin_name=plugin))
    tensor = TensorProto(dtype="DT_STRING", string_val=[content])
    return Summary(value=[Summary.Value(tag=tag, metadata=metadata, tensor=tensor)])


def _build_layout() -> layout_pb2.Layout:
    layout = layout_pb2.Layout()
    for section, charts in LAYOUT.items():
        category = layout.category.add(title=section)
        for title, tags in charts.items():
            category.chart.add(title=title).multiline.tag.append(tags)
    return layout
