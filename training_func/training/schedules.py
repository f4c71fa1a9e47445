"""The learning rate and weight decay as stateless functions of the step, so `--max_minutes` can revise the total."""

import math
from collections.abc import Callable

from dragoman.utils.config.schema import OptimizerOptions

_MAX_WEIGHT_DECAY_FACTOR = 4.0

# `progress` is the completed fraction of the steps after warm-up. `step_ratio` is the step over the warm-up steps.
DECAY_FUNCTIONS: dict[str, Callable[[float, float], float]] = {
    "linear": lambda progress, step_ratio: 1 - progress,
    "hold_linear": lambda progress, step_ratio: min(1.0, 2 * (1 - progress)),
    "cosine": lambda progress, step_ratio: (1 + math.cos(math.pi * progress)) / 2,
    "inverse_sqrt": lambda progress, step_ratio: step_ratio**-0.5,
    "constant": lambda progress, step_ratio: 1.0,
    "step": lambda progress, step_ratio: 0.1 ** math.floor(3 * progress),
}


def compute_learning_rate(options: OptimizerOptions, step: int, total_steps: int) -> float:
    """The learning rate after `step` completed updates. It is never 0, so every update changes the weights."""
    assert options.learning_rate and options.scheduler
    warmup_steps = options.num_warmup_steps
    if warmup_steps is None:
        warmup_steps = math.ceil(round((options.warmup_ratio or 0) * total_steps, 6))  # 0.07 * 100 is just over 7
    if step < warmup_steps:
        return options.learning_rate * (step + 1) / warmup_steps
    progress = (step - warmup_steps) / (total_steps - warmup_steps)
    return options.learning_rate * DECAY_FUNCTIONS[options.scheduler](progress, (step + 1) / max(warmup_steps, 1))


def compute_weight_decay_factor(options: OptimizerOptions, total_steps: int) -> float:
    return min(max((options.weight_decay_steps or 0) / total_steps, 1.0), _MAX_WEIGHT_DECAY_FACTOR)
