"""Every option, declared once. The parser, the YAML reader and the flag reference are built from these fields.

`None` means "not given": the run derives a value from the model, the data or the device, and stores it.
"""

import os
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, TypedDict, Unpack

from dragoman.utils.config.presets import DEFAULT_LENGTH, PRESETS
from dragoman.utils.config.validation import validate_config

DEFAULT_MODEL = "google-t5/t5-small"
DEFAULT_EPOCHS = 3
DEFAULT_LORA_RANK = 32
DEFAULT_TUNED_SHARE = 0.5
FINAL_BEAMS = 4
# A trained model stores these, and a command that loads it inherits those that it does not set.
MODEL_DECODING = ("max_target_length", "length_penalty", "num_beams", "placeholder_pattern", "bleu_tokenizer")
MAX_BEAM_COUNT = 256
MAX_SEQUENCE_LENGTH = 100_000

MODES = {
    "train": "train a model, validate it and keep the best one (the default)",
    "evaluate": "score models, run directories or files of translations",
    "translate": "translate a file, a pipe or typed lines",
    "inspect": "read and clean the data, and report on it",
    "export": "write a model for serving",
}
_TRAIN: tuple[str, ...] = ("train",)
_EVALUATE: tuple[str, ...] = ("evaluate",)
_PREPROCESSING_MODES: tuple[str, ...] = ("train", "inspect")
_SCORING_MODES: tuple[str, ...] = ("train", "evaluate", "export")
_CORPUS_MODES: tuple[str, ...] = ("train", "evaluate", "inspect", "export")
_DECODING_MODES: tuple[str, ...] = ("train", "evaluate", "translate", "export")
_ALL_MODES: tuple[str, ...] = tuple(MODES)

Paths = tuple[str, ...]


class OptionMetadata(TypedDict, total=False):
    short: str
    metavar: str
    choices: tuple[str, ...]
    minimum: float
    maximum: float
    greater_than: float
    less_than: float
    modes: tuple[str, ...]  # overrides the `default_modes` of the option's group


def declare_option(default: Any, help: str, **metadata: Unpack[OptionMetadata]) -> Any:
    return field(default=default, metadata={"help": help, **metadata})


@dataclass(frozen=True)
class DataOptions:
    """Data"""

    default_modes = _CORPUS_MODES

    train_file: tuple[Paths, ...] = declare_option(
        (), "one file or glob holding both sides, or two aligned text files; may repeat", metavar="PATH"
    )
    valid_file: Paths = declare_option(
        (), "validation pairs; without it 5% are held out, at most 1,000", metavar="PATH"
    )
    test_file: Paths = declare_option((), "test pairs, scored once with the best model", metavar="PATH")
    extra_valid: tuple[Paths, ...] = declare_option(
        (),
        "a name, then the files of an additional set to score at each validation; may repeat",
        metavar="NAME_THEN_PATH",
        modes=_PREPROCESSING_MODES,
    )
    dataset: str | None = declare_option(
        None, "a Hub dataset or dataset directory with a translation column", metavar="ID"
    )
    dataset_config: str | None = declare_option(None, "the dataset's configuration, such as de-en", metavar="NAME")
    source_lang: str | None = declare_option(
        None, "language to translate from: en, eng, en-US or eng_Latn", metavar="CODE", modes=_ALL_MODES
    )
    target_lang: str | None = declare_option(None, "language to translate into", metavar="CODE", modes=_ALL_MODES)
    source_column: str | None = declare_option(None, "the source column of a table, by name or number", metavar="NAME")
    target_column: str | None = declare_option(None, "the target column of a table, by name or number", metavar="NAME")
    encoding: str | None = declare_option(
        None, "encoding of the text files; detected if not given", metavar="NAME", modes=_ALL_MODES
    )
    n_samples: int | None = declare_option(
        None, "train on a random N of the clean pairs; all if not given", minimum=1, modes=_PREPROCESSING_MODES
    )
    clean: bool = declare_option(True, "drop duplicates and extreme length ratios from training")
    max_input_length: int = declare_option(
        DEFAULT_LENGTH,
        "training pairs with more source tokens are dropped",
        minimum=2,
        maximum=MAX_SEQUENCE_LENGTH,
        modes=_PREPROCESSING_MODES,
    )
    max_target_length: int = declare_option(
        DEFAULT_LENGTH,
        "the same for targets, and the maximum tokens generated per sentence",
        minimum=2,
        maximum=MAX_SEQUENCE_LENGTH,
        modes=_ALL_MODES,
    )
    num_workers: int | None = declare_option(
        None, "tokenizer threads; one per core if not given", minimum=0, maximum=1024, modes=_ALL_MODES
    )
    cache_dir: str | None = declare_option(
        None,
        "tokenized corpora and converted models; else $DRAGOMAN_CACHE or ~/.cache/dragoman",
        metavar="DIR",
        modes=_ALL_MODES,
    )

    @property
    def has_data(self) -> bool:
        return bool(self.train_file or self.valid_file or self.test_file or self.dataset)

    @property
    def cache_directory(self) -> Path:
        return Path(self.cache_dir or os.environ.get("DRAGOMAN_CACHE") or "~/.cache/dragoman").expanduser()


@dataclass(frozen=True)
class ModelOptions:
    """Model"""

    default_modes = _ALL_MODES

    model: Paths = declare_option(
        (),
        f"a Hub id, a model directory or a run directory; evaluate takes several (default: {DEFAULT_MODEL})",
        metavar="ID",
    )
    revision: str | None = declare_option(None, "the Hub model's branch, tag or commit", metavar="NAME")
    is_pretrained: bool = declare_option(
        True, "load the pretrained weights; --no-is_pretrained initializes them randomly", modes=("train", "evaluate")
    )
    prefix: str | None = declare_option(None, "text put before each source; T5's follows the languages", metavar="TEXT")
    prompt: str | None = declare_option(
        None, "decoder-only models: a text with {text} for the source, in place of the chat template", metavar="TEXT"
    )
    repair_vocab: bool = declare_option(
        True, "add the characters and subwords that the training text needs", modes=_PREPROCESSING_MODES
    )
    trim_vocab: bool = declare_option(
        False, "remove the tokens that the two languages do not need", modes=_PREPROCESSING_MODES
    )
    add_language: bool = declare_option(
        False, "add a language that mBART, M2M100 or NLLB lacks", modes=("train", "evaluate", "inspect")
    )


@dataclass(frozen=True)
class ArchitectureOptions:
    """New model"""

    default_modes = _PREPROCESSING_MODES

    arch: str | None = declare_option(
        None, "train a new model and tokenizer of this size, with training defaults of its own", choices=tuple(PRESETS)
    )
    encoder_layers: int | None = declare_option(
        None, "the preset's if not given, as with all of these", minimum=1, maximum=256
    )
    decoder_layers: int | None = declare_option(None, "fewer translate faster", minimum=1, maximum=256)
    width: int | None = declare_option(None, "hidden size", minimum=4, maximum=8192)
    heads: int | None = declare_option(None, "attention heads", minimum=1, maximum=256)
    ffn_size: int | None = declare_option(None, "inner size of the feed-forward layers", minimum=1, maximum=65_536)
    vocab_size: int | None = declare_option(
        None, "maximum vocabulary size; a small corpus gets fewer", minimum=260, maximum=1_000_000
    )
    max_positions: int | None = declare_option(None, "maximum sequence length of the model", minimum=8, maximum=131_072)
    tokenizer: str | None = declare_option(
        None, "use this tokenizer: a Hub id, a model directory or a run directory", metavar="ID"
    )


ARCHITECTURE = tuple(option.name for option in fields(ArchitectureOptions))


@dataclass(frozen=True)
class AdaptationOptions:
    """Adapting and distilling"""

    default_modes = _PREPROCESSING_MODES

    keep_general: bool = declare_option(
        False, "keep the starting model's quality outside the training data's domain", modes=_TRAIN
    )
    tuned_share: float | None = declare_option(
        None,
        f"weight of the fine-tuned model in --keep_general's interpolation; {DEFAULT_TUNED_SHARE} if not given",
        greater_than=0,
        maximum=1,
        modes=_TRAIN,
    )
    general_file: tuple[Paths, ...] = declare_option(
        (), "general pairs to mix in, given as for --train_file; may repeat", metavar="PATH"
    )
    general_ratio: float = declare_option(1.0, "maximum general pairs per pair of --train_file", greater_than=0)
    lora: bool = declare_option(False, "train small adapters and leave the other weights frozen", modes=_TRAIN)
    lora_rank: int | None = declare_option(
        None, f"{DEFAULT_LORA_RANK} if not given", minimum=1, maximum=4096, modes=_TRAIN
    )
    lora_targets: Paths = declare_option(
        (),
        "names of the layers to adapt; all linear layers but the output head if not given",
        metavar="NAME",
        modes=_TRAIN,
    )
    teacher: str | None = declare_option(None, "also train on this model's translations of the sources", metavar="ID")
    teacher_only: bool = declare_option(False, "train on the teacher's translations in place of the corpus's own")
    teacher_variants: int = declare_option(
        0,
        "the teacher also translates this many variants of each source, with rare words swapped in",
        minimum=0,
        maximum=1000,
    )
    teacher_beams: int = declare_option(1, "beams for both teachers", minimum=1, maximum=MAX_BEAM_COUNT)
    source_text: Paths = declare_option((), "more source-language text for --teacher to translate", metavar="PATH")
    reverse_teacher: str | None = declare_option(None, "a model that translates --target_text back", metavar="ID")
    target_text: Paths = declare_option((), "target-language text to back-translate", metavar="PATH")


@dataclass(frozen=True)
class TrainingOptions:
    """Training"""

    default_modes = _TRAIN

    train: bool = declare_option(
        True, "--no-train only evaluates, and logs the score to TensorBoard", modes=("train", "evaluate")
    )
    epochs: int | None = declare_option(
        None, f"passes over the training data; {DEFAULT_EPOCHS} if no limit is given", short="-e", minimum=1
    )
    max_steps: int | None = declare_option(None, "stop after this many updates", minimum=1)
    max_minutes: float | None = declare_option(
        None, "time limit of the whole command, final scores included", greater_than=0, maximum=1_000_000
    )
    batch_size: int | None = declare_option(None, "pairs in a batch, over all processes", minimum=1)
    batch_tokens: int | None = declare_option(
        None, "source plus target tokens in a batch, over all processes; the default follows the device", minimum=1
    )
    gradient_accumulation_steps: int = declare_option(1, "batches per update", minimum=1, maximum=100_000)
    dropout: float | None = declare_option(None, "the model's own if not given", minimum=0, less_than=1)
    dropout_warmup_epochs: int | None = declare_option(
        None, "epochs over which both kinds of dropout rise from 0; none if not given", minimum=0
    )
    token_dropout: float = declare_option(
        0.0, "fraction of the encoder and decoder input tokens that training masks", minimum=0, less_than=1
    )
    label_smoothing: float | None = declare_option(
        None, "0 for a pretrained model if not given", minimum=0, less_than=1
    )
    loss_type: str = declare_option(
        "target", "decoder-only models: learn the translation, or the prompt too", choices=("target", "all")
    )
    freeze: Paths = declare_option(
        (), "parameters to freeze: encoder, decoder, embeddings, or parameter names", metavar="NAME"
    )
    gradient_checkpointing: bool = declare_option(False, "recompute activations, trading time for memory")
    fast_path: bool = declare_option(True, "--no-fast_path trains through the model's own forward pass")


@dataclass(frozen=True)
class RuntimeOptions:
    """Device and randomness"""

    default_modes = _TRAIN

    precision: str = declare_option(
        "auto",
        "auto trains in bf16 where the device has it; int8 is for translate, evaluate and export",
        choices=("auto", "fp32", "bf16", "fp16", "int8"),
        modes=_DECODING_MODES,
    )
    device: str = declare_option("auto", "auto, cpu, cuda, cuda:N or mps", metavar="NAME", modes=_ALL_MODES)
    num_processes: int = declare_option(1, "processes to start on this machine, one per GPU", minimum=1, maximum=64)
    seed: int = declare_option(
        42, "seeds the weights, the data order, dropout and sampling", minimum=0, less_than=2**32, modes=_ALL_MODES
    )
    debug: bool = declare_option(False, "a complete run on a few pairs, in seconds", modes=_CORPUS_MODES)


@dataclass(frozen=True)
class OptimizerOptions:
    """Optimizer and schedule"""

    default_modes = _TRAIN

    optimizer: str | None = declare_option(
        None, "adamw if not given", choices=("adamw", "adam", "sgd", "adagrad", "rmsprop", "adafactor", "muon")
    )
    learning_rate: float | None = declare_option(
        None, "peak learning rate; follows the model family if not given", short="-lr", greater_than=0, maximum=1e38
    )
    embedding_rate_factor: float | None = declare_option(
        None,
        "multiplies the embeddings' learning rate; above 1 by default only for a new language",
        greater_than=0,
        maximum=1_000_000,
    )
    momentum: float | None = declare_option(
        None, "for sgd (0.9), rmsprop (0) and muon (0.95); for Adam, the first of --betas", minimum=0, less_than=1
    )
    betas: tuple[float, ...] = declare_option((0.9, 0.98), "Adam's two decay rates", minimum=0, less_than=1)
    epsilon: float = declare_option(1e-8, "added to the denominator of adaptive optimizers", greater_than=0)
    weight_decay: float | None = declare_option(None, "skips biases and norms; 0 if not given", minimum=0, maximum=1000)
    weight_decay_steps: int | None = declare_option(
        None,
        "a run with fewer updates gets proportionally more weight decay, up to 4 times; off if not given",
        minimum=1,
    )
    clip: float = declare_option(1.0, "maximum gradient norm; 0 turns clipping off", minimum=0)
    scheduler: str | None = declare_option(
        None,
        "hold_linear if not given",
        choices=("linear", "cosine", "inverse_sqrt", "constant", "step", "hold_linear"),
    )
    num_warmup_steps: int | None = declare_option(None, "learning rate warmup, in updates", minimum=0)
    warmup_ratio: float | None = declare_option(
        None, "learning rate warmup, as a fraction of all updates; 0.05 if not given", minimum=0, maximum=1
    )


@dataclass(frozen=True)
class ValidationOptions:
    """Validation"""

    default_modes = _TRAIN

    validate: bool = declare_option(True, "--no-validate never validates during training, and keeps the last model")
    valid_steps: int | None = declare_option(None, "validate every N updates, not after each epoch", minimum=1)
    valid_samples: int | None = declare_option(
        None, "validate on a fixed N pairs; final scores use all", minimum=1, modes=("train", "export")
    )
    best_metric: str | None = declare_option(
        None,
        "selects the best model; if not given, bleu, or chrf where the references are too short for BLEU",
        choices=("bleu", "chrf", "loss"),
    )
    patience: int | None = declare_option(None, "stop after this many validations without a better model", minimum=1)
    average_last: int = declare_option(
        1, "also validate the average of the weights at the last N validations", minimum=1
    )
    bleu_tokenizer: str | None = declare_option(
        None,
        "if not given, that of a trained --model, or the one for the references' script",
        choices=("13a", "intl", "zh", "char", "none", "ja-mecab", "ko-mecab", "flores101", "flores200"),
        modes=_SCORING_MODES,
    )


@dataclass(frozen=True)
class DecodingOptions:
    """Decoding"""

    default_modes = _DECODING_MODES

    num_beams: int | None = declare_option(
        None, f"beam size; 1 between epochs and {FINAL_BEAMS} elsewhere if not given", minimum=1, maximum=MAX_BEAM_COUNT
    )
    length_penalty: float = declare_option(
        1.0, "higher values favour longer translations in beam search", minimum=-10, maximum=10
    )
    temperature: float | None = declare_option(
        None, "sample at this temperature", minimum=1e-6, maximum=1000, modes=("translate",)
    )
    n_best: int = declare_option(1, "translations per line", minimum=1, maximum=1024, modes=("translate",))
    scores: bool = declare_option(False, "add each translation's log-probability", modes=("translate",))
    placeholder_pattern: tuple[str, ...] = declare_option(
        (), "a regular expression for additional text that must pass through unchanged; may repeat", metavar="REGEX"
    )


@dataclass(frozen=True)
class ModeOptions:
    """Evaluate, translate, inspect and export"""

    default_modes = _EVALUATE

    hypotheses: Paths = declare_option((), "files of translations: one a line, or WMT's SGM or XML", metavar="PATH")
    references: Paths = declare_option(
        (), "reference files, alone or beside the test set's own", metavar="PATH", modes=("evaluate", "export")
    )
    metrics: Paths = declare_option(
        (), "additional metrics of the evaluate package, by name or directory", metavar="NAME"
    )
    input: str | None = declare_option(
        None, "the text to read; stdin if not given", metavar="PATH", modes=("translate",)
    )
    output: str | None = declare_option(
        None, "the file or directory to write", metavar="PATH", modes=("translate", "inspect", "export")
    )
    format: str = declare_option(
        "ctranslate2", "the export format", choices=("ctranslate2", "transformers"), modes=("export",)
    )


@dataclass(frozen=True)
class RunOptions:
    """Run"""

    default_modes = _TRAIN

    output_dir: str | None = declare_option(
        None, "the run directory; a new one under runs/ if not given", metavar="DIR", modes=("train", "evaluate")
    )
    config: str | None = declare_option(
        None, "a YAML file with the flags' names; flags override it", metavar="PATH", modes=_ALL_MODES
    )
    unset: tuple[str, ...] = declare_option(
        (), "options of --config or of the resumed run to reset to their defaults", metavar="NAME", modes=_ALL_MODES
    )
    resume: str | None = declare_option(None, "continue this run; needs no other flag", metavar="RUN")
    save_steps: int | None = declare_option(None, "write a checkpoint every N updates", minimum=1)
    save_minutes: float = declare_option(10.0, "write a checkpoint every N minutes", greater_than=0)
    keep_checkpoints: int = declare_option(2, "number of recent checkpoints to keep", minimum=1)
    mirror_dir: str | None = declare_option(
        None, "a second directory that gets a copy of each best model", metavar="DIR"
    )
    logging_steps: int = declare_option(10, "log training metrics every N updates", minimum=1)
    dashboard: bool = declare_option(False, "serve TensorBoard on this machine during the run")
    json: bool = declare_option(False, "print the result as one JSON object", modes=_ALL_MODES)


OPTION_GROUPS = (
    DataOptions,
    ModelOptions,
    ArchitectureOptions,
    AdaptationOptions,
    TrainingOptions,
    RuntimeOptions,
    OptimizerOptions,
    ValidationOptions,
    DecodingOptions,
    ModeOptions,
    RunOptions,
)


@dataclass(frozen=True)
class Invocation:
    mode: str = "train"
    explicit_keys: tuple[str, ...] = field(default=(), compare=False)  # set by a flag, a keyword or a YAML key
    resolved_keys: tuple[str, ...] = field(default=(), compare=False)  # have a final value, even if it is the default
    has_provenance: bool = field(default=False, compare=False)  # whether `explicit_keys` is complete

    def has_value(self, name: str) -> bool:
        """Whether the option `name` is set, and therefore is not inherited from a trained model."""
        return name in (*self.explicit_keys, *self.resolved_keys) or getattr(self, name) != getattr(type(self), name)


# A function is annotated with the one group that it reads, or else with that of its stage. mypy holds it to that.
@dataclass(frozen=True)
class PreprocessingOptions(
    RuntimeOptions, AdaptationOptions, ArchitectureOptions, ModelOptions, DataOptions, Invocation
):
    @property
    def model_name(self) -> str:
        if self.arch:
            return f"Transformer-{self.arch}"
        return self.model[0] if self.model else DEFAULT_MODEL

    @property
    def resumes_from_starting_model(self) -> bool:
        """Whether a resume needs the pretrained weights beside the checkpoint."""
        return self.lora or self.keep_general


@dataclass(frozen=True)
class InferenceOptions(DecodingOptions, RuntimeOptions, ModelOptions, DataOptions, Invocation):
    pass


@dataclass(frozen=True)
class EvaluationOptions(ModeOptions, ValidationOptions, InferenceOptions, PreprocessingOptions):
    pass


@dataclass(frozen=True)
class TrainerOptions(OptimizerOptions, TrainingOptions, RuntimeOptions, AdaptationOptions):
    pass


@dataclass(frozen=True)
class Config(RunOptions, TrainerOptions, EvaluationOptions):
    def __post_init__(self) -> None:
        validate_config(self)
