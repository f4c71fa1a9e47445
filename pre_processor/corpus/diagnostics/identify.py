"""Language identification for a collection of texts."""

from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, partial

from py3langid.langid import MODEL_FILE, LanguageIdentifier

from dragoman.utils.languages import is_same_language, parse_language

_POOL_COUNT = 5
_LINES_PER_POOL = 10
_MIN_LETTERS_PER_POOL = 25
# Languages that the identifier does not mistake for a close relative, as it may Croatian for Bosnian.
_DISTINCT_LANGUAGES = frozenset("ar cs de el en es fi fr he hu it ja ko nl pl pt ro ru sv th tr uk vi".split())  # noqa: SIM905

SAMPLE_LINE_COUNT = _POOL_COUNT * _LINES_PER_POOL

# A smaller corpus has no long step to overlap with. For a larger one, peak memory matters more than a second.
_PRELOAD_PAIR_COUNTS = range(2000, 100_000)
_load_model = partial(LanguageIdentifier.from_model_file, MODEL_FILE)
_preloaded_models: list[Future[LanguageIdentifier]] = []


def preload_identifier(pair_count: int) -> None:
    """Decompress the model for the next `create_language_identifier` in a thread, which takes most of a second."""
    if pair_count in _PRELOAD_PAIR_COUNTS and not _preloaded_models:
        executor = ThreadPoolExecutor(1)
        _preloaded_models.append(executor.submit(_load_model))
        executor.shutdown(wait=False)


def create_language_identifier() -> Callable[[Sequence[str]], str | None]:
    """Return a function that identifies the language of texts, or gives None if their pools disagree."""
    # Not the package's shared identifier, whose 75 MB would stay resident during training.
    identifier = _preloaded_models.pop().result if _preloaded_models else cache(_load_model)

    def identify_language(texts: Sequence[str]) -> str | None:
        pools = [
            " ".join(text[:200] for text in texts[start:SAMPLE_LINE_COUNT:_POOL_COUNT]) for start in range(_POOL_COUNT)
        ]
        if any(sum(map(str.isalpha, pool)) < _MIN_LETTERS_PER_POOL for pool in pools):
            return None
        label, vote_count = Counter(identifier().classify(pool)[0] for pool in pools).most_common(1)[0]
        return parse_language(label) if vote_count >= _POOL_COUNT - 1 else None

    return identify_language


def contradicts_language(detected: str, expected: str) -> bool:
    return expected in _DISTINCT_LANGUAGES and not is_same_language(detected, expected)
