"""The options of one translation call."""

from dataclasses import dataclass, replace
from typing import Self

from dragoman.pre_processor.model_files import ModelFiles
from dragoman.training_func.inference.inheritance import get_inherited_settings
from dragoman.utils.config.schema import DEFAULT_LENGTH, MAX_BEAM_COUNT, InferenceOptions
from dragoman.utils.errors import UserError


@dataclass(frozen=True)
class GenerationOptions:
    num_beams: int = 1
    max_length: int = DEFAULT_LENGTH  # generated tokens per sentence
    length_penalty: float = 1.0
    temperature: float | None = None  # sample instead of searching
    n_best: int = 1
    seed: int = 42
    scores: bool = False
    placeholder_patterns: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.temperature is not None and self.num_beams > 1:
            raise UserError(
                f"--temperature ({self.temperature}) samples and --num_beams ({self.num_beams}) searches. "
                "Give one of them."
            )
        if self.temperature is None and self.n_best > MAX_BEAM_COUNT:
            raise UserError(f"--n_best must be at most {MAX_BEAM_COUNT} without --temperature, not {self.n_best}.")
        if self.temperature is None and self.n_best > self.num_beams:
            raise UserError(f"--n_best {self.n_best} needs --num_beams {self.n_best} or more, or --temperature.")

    @classmethod
    def from_config(cls, options: InferenceOptions, default_beams: int) -> Self:
        if options.mode != "translate":  # A score always comes from the single best translation.
            return cls(
                num_beams=options.num_beams or default_beams,
                max_length=options.max_target_length,
                length_penalty=options.length_penalty,
                placeholder_patterns=options.placeholder_pattern,
            )
        return cls(
            num_beams=options.num_beams or (1 if options.temperature else max(default_beams, options.n_best)),
            max_length=options.max_target_length,
            length_penalty=options.length_penalty,
            temperature=options.temperature,
            n_best=options.n_best,
            seed=options.seed,
            scores=options.scores,
            placeholder_patterns=options.placeholder_pattern,
        )

    @classmethod
    def from_model(cls, options: InferenceOptions, model_files: ModelFiles, default_beams: int) -> Self:
        """Options that are not set are inherited from those that the model was scored with."""
        inherited = get_inherited_settings(options, model_files)
        if options.mode == "translate" and (options.temperature or options.n_best > 1):
            inherited.pop("num_beams", None)  # Samples and n-best lists need their own beam size.
        return cls.from_config(replace(options, **inherited), default_beams)

    @property
    def needs_scores(self) -> bool:
        return self.scores or self.n_best > 1
