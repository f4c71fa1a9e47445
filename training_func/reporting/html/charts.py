"""Computes the pixel coordinates of chart lines and ticks. The template renders them as SVG."""

import math
import re
from dataclasses import dataclass

import numpy as np

from dragoman.training_func.reporting.tensorboard import Curves

CHARTS = {
    "Loss": {"training": "Loss/train", "validation": "Loss/valid"},
    "BLEU": {"validation": "SacreBLEU/valid"},
    "chrF": {"validation": "chrF/valid"},
    "Learning rate": {"training": "Optimizer/learning_rate"},
}
WIDTH, HEIGHT = 440, 220
LEFT, RIGHT, TOP, BOTTOM = 56, WIDTH - 24, 10, HEIGHT - 26
MAX_POINTS = 300
_EXTRA_SET = re.compile("SacreBLEU/(?!valid$|test$).*")


@dataclass
class Chart:
    title: str
    lines: dict[str, list[tuple[float, float]]]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]


@dataclass
class _Axis:
    minimum: float
    maximum: float
    start: float
    end: float

    def convert_to_pixel(self, value: float) -> float:
        fraction = (value - self.minimum) / (self.maximum - self.minimum)
        return round(float(self.start + fraction * (self.end - self.start)), 1)

    def compute_ticks(self, min_step: float = 0) -> list[tuple[float, str]]:
        target_step = max((self.maximum - self.minimum) / 6, min_step)
        power = 10 ** math.floor(math.log10(target_step))
        step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= target_step)
        multiples = range(math.ceil(self.minimum / step), math.floor(self.maximum / step) + 1)
        return [(self.convert_to_pixel(multiple * step), f"{multiple * step:,.8g}") for multiple in multiples]


def build_charts(curves: Curves) -> list[Chart]:
    finite_curves = {tag: [point for point in points if math.isfinite(point[1])] for tag, points in curves.items()}
    charts = []
    extra_charts = {
        f"BLEU, {tag.partition('/')[2]}": {"validation": tag} for tag in curves if _EXTRA_SET.fullmatch(tag)
    }
    for title, tags in (CHARTS | extra_charts).items():
        lines = {
            label: _downsample_points(np.array(finite_curves[tag]))
            for label, tag in tags.items()
            if finite_curves.get(tag)
        }
        if lines:
            charts.append(_build_chart(title, lines))
    return charts


def _downsample_points(points: np.ndarray) -> np.ndarray:
    """Average consecutive points, so that a long run's report stays small."""
    return np.array([window.mean(axis=0) for window in np.array_split(points, min(len(points), MAX_POINTS))])


def _build_chart(title: str, lines: dict[str, np.ndarray]) -> Chart:
    steps, values = np.concatenate(list(lines.values())).T
    margin = np.ptp(values) * 0.08 or abs(values[0]) * 0.1 or 1
    x = _Axis(0, max(steps.max(), 1), LEFT, RIGHT)
    y = _Axis(max(values.min() - margin, min(values.min(), 0)), values.max() + margin, BOTTOM, TOP)
    pixel_lines = {
        label: [(x.convert_to_pixel(step), y.convert_to_pixel(value)) for step, value in points]
        for label, points in lines.items()
    }
    return Chart(title, pixel_lines, x.compute_ticks(min_step=1), y.compute_ticks())
