"""Which language pairs a model translates, and the checks that every mode runs through `load_pair_tokenizer`."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass

from langcodes import Language

from dragoman.pre_processor.corpus.common_words import load_common_words
from dragoman.pre_processor.model_families import get_model_family
from dragoman.pre_processor.model_files import ModelFiles
from dragoman.pre_processor.tokenization.language_tokens import get_selected_tokens
from dragoman.pre_processor.tokenization.language_varieties import (
    LanguagePair,
    can_read,
    can_write,
    covers_pair,
    parse_variety,
)
from dragoman.pre_processor.tokenization.tokenizer import PairTokenizer
from dragoman.utils.errors import UserError
from dragoman.utils.languages import SIDES, is_same_language, normalize_tag

_MAX_LISTED_ITEMS = 8
_INSTRUCTION = re.compile(r"\s*translate (?:from )?(\w{3,}) (?:to|into) (\w{3,})\W*", re.IGNORECASE)
_PROBE_WORD_COUNT = 1000
# Shares of a language's most frequent words that encode to the unknown token.
_MAX_UNKNOWN_WORD_RATIO = 0.25
_WARNING_UNKNOWN_WORD_RATIO = 0.02


@dataclass(frozen=True)
class _Direction:
    """An empty side is unrestricted: a group of unknown members, or a side that `select_language_token` checks."""

    sources: Sequence[str]
    targets: Sequence[str]

    def includes_pair(self, source_lang: str, target_lang: str) -> bool:
        has_source = not self.sources or any(can_read(code, source_lang) for code in self.sources)
        return has_source and (not self.targets or any(can_write(code, target_lang) for code in self.targets))

    def __str__(self) -> str:
        return " to ".join(_format_items(codes, "+") or "several languages" for codes in (self.sources, self.targets))


def find_prefix_languages(model_files: ModelFiles, prefix: str | None) -> LanguagePair | None:
    """Return the pair that `prefix` names as an instruction, unless the model was trained with it for its own pair."""
    if prefix is None or prefix == model_files.prefix or not get_model_family(model_files.model_type).prefix_template:
        return None
    for pair, task_prefix in model_files.task_prefixes.items():
        if task_prefix.strip() == prefix.strip() != "":
            return pair
    match = _INSTRUCTION.fullmatch(prefix)
    source_lang, target_lang = map(normalize_tag, match.groups()) if match else (None, None)
    return LanguagePair(source_lang, target_lang) if source_lang and target_lang else None


def check_language_pair(
    model_files: ModelFiles, languages: LanguagePair, has_language_tokens: bool, prefix: str | None, prompt: str | None
) -> None:
    """Refuse `languages` if the model would ignore them. Training may teach it any pair but its own, reversed."""
    if not model_files.is_pretrained:
        return
    prefix_languages = None if model_files.is_for_training else find_prefix_languages(model_files, prefix)
    if prefix_languages and not all(map(is_same_language, prefix_languages, languages)):
        raise UserError(
            f"--prefix {prefix!r} requests {prefix_languages}, but the languages are {languages}. Give --source_lang "
            f"{prefix_languages.source} --target_lang {prefix_languages.target}, or remove --prefix."
        )
    directions = _get_directions(model_files, has_language_tokens)
    if not directions or any(direction.includes_pair(*languages) for direction in directions):
        return
    family = get_model_family(model_files.model_type)
    is_reversed = any(direction.includes_pair(*languages[::-1]) for direction in directions)
    if model_files.is_for_training and (family.prefix_template or not is_reversed):
        return
    # A fine-tuned model may know more pairs than its files list.
    allows_override = bool(family.prefix_template) and not re.fullmatch(
        family.original_id_pattern, model_files.location
    )
    if allows_override and (prompt or prefix not in (None, model_files.prefix)):
        return
    raise UserError(
        f"{model_files.label} translates only {', '.join(map(str, directions))}, not {languages}. "
        + _get_error_hint(model_files, is_reversed, allows_override)
    )


def find_language_warnings(model_files: ModelFiles, pair_tokenizer: PairTokenizer) -> Iterator[str]:
    """For inference on a pair that the model's files do not confirm. Refuses a target outside the vocabulary."""
    if model_files.is_for_training or not model_files.is_pretrained:
        return
    family, languages = pair_tokenizer.family, pair_tokenizer.template.languages
    confirmed_sides = set(get_selected_tokens(family, vars(pair_tokenizer.settings)))
    directions = _get_directions(model_files, bool(confirmed_sides))
    if model_files.languages and covers_pair(model_files.languages, languages):
        return
    if included := next((direction for direction in directions if direction.includes_pair(*languages)), None):
        confirmed_sides |= {side for side, codes in zip(SIDES, astuple(included), strict=True) if codes}
    unconfirmed = {side: code for side, code in zip(SIDES, languages, strict=True) if side not in confirmed_sides}
    if "target" in unconfirmed:
        yield from _check_target_vocabulary(model_files, pair_tokenizer)
    tasks = [] if model_files.languages or not family.may_inherit_tasks else list(model_files.read_task_prefixes())
    if directions and not included:
        reason = f"its files list only {', '.join(map(str, directions))}, and --prefix or --prompt overrides that"
    elif tasks and not any(covers_pair(task, languages) for task in tasks):
        reason = f"its config.json lists only {', '.join(map(str, tasks))}"
    elif unconfirmed and not family.prefix_template:
        reason = f"its files do not list its {' and '.join(unconfirmed)} languages"
    else:
        return
    yield f"Cannot verify that {model_files.label} translates {languages}: {reason}. Check its output."


def _check_target_vocabulary(model_files: ModelFiles, pair_tokenizer: PairTokenizer) -> Iterator[str]:
    """Refuse a target language if the model cannot write many of its frequent words. Yield a warning for a few."""
    language, tokenizer = pair_tokenizer.target_lang, pair_tokenizer.tokenizer
    unknown_id = tokenizer.ids["target"].get(tokenizer.special_tokens["unk"] or "")

    def find_unknown_texts(texts: Sequence[str]) -> list[str]:
        return [text for text, ids in zip(texts, tokenizer.encode("target", texts), strict=True) if unknown_id in ids]

    # A tokenizer that encodes a private-use character is byte-level, and encodes any text.
    if (variety := parse_variety(language)) is None or not find_unknown_texts(["\U000f1234"]):
        return
    hint = f"Give another {model_files.flag}, or train this one for {language} first."
    if variety.script not in ("Latn", None):
        letters = list(filter(str.isalpha, Language.make(variety.macrolanguage, script=variety.script).autonym()))
        if len(find_unknown_texts(letters)) > len(letters) / 2:
            raise UserError(
                f"--target_lang {language}: the vocabulary of {model_files.name} lacks the {variety.script} script. "
                + hint
            )
    # wordfreq has one script for each language.
    words = [] if variety.is_script_required else load_common_words(language)[:_PROBE_WORD_COUNT]
    unknown_words = find_unknown_texts(list(filter(str.isalpha, words)))
    if len(unknown_words) <= _WARNING_UNKNOWN_WORD_RATIO * len(words):
        return
    letters = find_unknown_texts([letter for letter, _ in Counter("".join(unknown_words)).most_common()])
    message = (
        f"--target_lang {language}: the vocabulary of {model_files.name} lacks {_format_items(letters, ' ')}, so it "
        f"cannot write {len(unknown_words) / len(words):.0%} of the most frequent words. {hint}"
    )
    if len(unknown_words) > _MAX_UNKNOWN_WORD_RATIO * len(words):
        raise UserError(message)
    yield message


def _get_directions(model_files: ModelFiles, has_language_tokens: bool) -> list[_Direction]:
    """Empty where the model's files set no limit."""
    directions = [_Direction([pair.source], [pair.target]) for pair in model_files.task_prefixes]
    if listed_languages := model_files.tokenizer_languages:
        directions = [_Direction(listed_languages[0], () if has_language_tokens else listed_languages[1])]
    settings = model_files.read_saved_settings("prefix", "frames")
    if not settings:
        return directions
    source_lang, target_lang = settings["source_lang"], settings["target_lang"]
    if model_files.is_single_pair():
        return [_Direction([source_lang], [target_lang])]
    keeps_sources = listed_languages and directions[0].includes_pair(source_lang, target_lang)
    sources = directions[0].sources if keeps_sources else [source_lang]
    if not get_selected_tokens(get_model_family(model_files.model_type), settings):
        return [_Direction(sources, [target_lang])]
    return [_Direction(sources, ())] if listed_languages else []


def _get_error_hint(model_files: ModelFiles, is_reversed: bool, allows_override: bool) -> str:
    if model_files.flag != "--model":
        other_flags = "--reverse_teacher and --target_text" if model_files.flag == "--teacher" else "--teacher"
        return "Give another model." + f" One for the opposite direction goes with {other_flags}." * is_reversed
    hint = "Set --source_lang and --target_lang to its languages, or give another --model"
    if model_files.is_for_training:
        return f"{hint}: a model for this direction, or a multilingual one."
    if allows_override:
        return f"{hint}. If it was trained for this pair too, give the --prefix that it was trained with."
    return f"{hint}."


def _format_items(items: Sequence[str], separator: str) -> str:
    return separator.join(items[:_MAX_LISTED_ITEMS]) + f"{separator}..." * (len(items) > _MAX_LISTED_ITEMS)
