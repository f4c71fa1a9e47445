"""Loads a model's tokenizer, and builds the prompt template of a language pair."""

__lazy_modules__ = ["transformers", "transformers.models.auto.tokenization_auto"]

from typing import Any

from transformers import AutoTokenizer
from transformers.models.auto.tokenization_auto import tokenizer_class_from_name

from dragoman.pre_processor.hub_files import CUSTOM_CODE_HINT
from dragoman.pre_processor.model_families import ModelFamily, get_model_family
from dragoman.pre_processor.model_files import TOKENIZER_CONFIG, ModelFiles
from dragoman.pre_processor.tokenization.backends import get_special_token_ids
from dragoman.pre_processor.tokenization.language_support import check_language_pair, find_language_warnings
from dragoman.pre_processor.tokenization.language_tokens import (
    find_language_tokens,
    get_selected_tokens,
    select_language_token,
)
from dragoman.pre_processor.tokenization.language_varieties import LanguagePair, covers_pair, is_same_variety
from dragoman.pre_processor.tokenization.templates import (
    PromptTemplate,
    build_prompted_template,
    compile_special_token_pattern,
)
from dragoman.pre_processor.tokenization.tokenizer import PairTokenizer, Tokenizer
from dragoman.utils.errors import UserError
from dragoman.utils.languages import SIDES
from dragoman.utils.logging import logger

_CHAT_TEMPLATE = "chat_template.jinja"


def load_pair_tokenizer(
    model_files: ModelFiles,
    source_lang: str,
    target_lang: str,
    prefix: str | None = None,
    add_language: bool = False,
    prompt: str | None = None,
    resumed_settings: dict[str, Any] | None = None,
) -> PairTokenizer:
    """Refuses languages that the model does not translate. A resumed run keeps its checkpoint's `resumed_settings`."""
    family, languages = get_model_family(model_files.model_type), LanguagePair(source_lang, target_lang)
    if prompt and not family.uses_prompt:
        raise UserError(f"--prompt is for decoder-only models, and {model_files.name} has an encoder. Give --prefix.")
    saved_settings = resumed_settings or model_files.read_saved_settings("prefix", "frames")
    tokenizer = _load_tokenizer(model_files, family)
    vocabulary = tokenizer.get_vocab() if family.language_in_prefix else get_special_token_ids(tokenizer)
    language_tokens = find_language_tokens(family, vocabulary)
    if not resumed_settings:
        check_language_pair(model_files, languages, bool(language_tokens), prefix, prompt)
    added_tokens: list[str] = []
    if family.uses_prompt:
        saved_settings = saved_settings if _was_trained_for(saved_settings, languages) else {}
        prompt = None if resumed_settings else prompt
        template = build_prompted_template(tokenizer, family, languages, prefix, prompt, saved_settings)
    else:
        template, added_tokens = _build_seq2seq_template(
            tokenizer, model_files, languages, language_tokens, prefix, add_language, saved_settings
        )
    pair_tokenizer = PairTokenizer(
        Tokenizer.from_transformers(tokenizer), template, model_files.model_type, added_tokens
    )
    pair_tokenizer.language_warnings = list(find_language_warnings(model_files, pair_tokenizer))
    for warning in pair_tokenizer.language_warnings:
        logger.warning(warning)
    return report_language_tokens(pair_tokenizer)


def report_language_tokens(pair_tokenizer: PairTokenizer) -> PairTokenizer:
    """Log the token of each language, if the model has any."""
    tokens = get_selected_tokens(pair_tokenizer.family, vars(pair_tokenizer.settings))
    if tokens:
        languages = {"source": pair_tokenizer.source_lang, "target": pair_tokenizer.target_lang}
        choices = ", ".join(f"{token} for {languages[side]}" for side, token in tokens.items())
        logger.info(f"Language token{'s' * (len(tokens) > 1)}: {choices}")
    return pair_tokenizer


def _build_seq2seq_template(
    tokenizer: Any,
    model_files: ModelFiles,
    languages: LanguagePair,
    language_tokens: dict[str, str],
    prefix: str | None,
    add_language: bool,
    saved_settings: dict[str, Any],
) -> tuple[PromptTemplate, list[str]]:
    """Also returns the language tokens that were added to `tokenizer`."""
    family = get_model_family(model_files.model_type)
    if getattr(tokenizer, "src_lang", None) and model_files.is_pretrained and not (language_tokens or saved_settings):
        raise UserError(
            f"{model_files.label}: Dragoman cannot select the languages of a {model_files.model_type} model with a "
            f"{type(tokenizer).__name__}. Choose an NLLB, M2M100, mBART or Marian model."
        )
    prefix = _get_saved_prefix(family, saved_settings, languages) if prefix is None else prefix
    requested_languages = dict(zip(SIDES, languages, strict=True)) if language_tokens else {}
    if language_tokens and family.language_in_prefix:
        requested_languages = {"target": languages.target} if prefix is None else {}
    saved_tokens = get_selected_tokens(family, saved_settings) if saved_settings else {}
    selected_tokens = {
        side: saved_tokens[side]  # A trained model keeps the token that it was trained with.
        if side in saved_tokens and is_same_variety(saved_settings[f"{side}_lang"], language)
        else select_language_token(family, language_tokens, language, f"--{side}_lang", add_language)
        for side, language in requested_languages.items()
    }
    if prefix is None:
        prefix = (
            f"{selected_tokens['target']} "
            if language_tokens and family.language_in_prefix
            else _get_task_prefix(model_files, languages)
        )
    # A resumed run's prefix may hold the token that it added to the starting model.
    used_tokens = [*selected_tokens.values(), *(token for token in saved_tokens.values() if prefix.startswith(token))]
    added_tokens = sorted(set(used_tokens) - set(language_tokens.values())) if language_tokens else []
    if added_tokens:
        tokenizer.add_special_tokens({"extra_special_tokens": added_tokens}, replace_extra_special_tokens=False)
    if family.language_in_prefix and not family.language_token_is_text:
        leading_tokens = [token for token in (*language_tokens.values(), *added_tokens) if prefix.startswith(token)]
    else:
        leading_tokens = _find_leading_tokens(tokenizer, saved_settings, prefix)
    if not family.language_in_prefix:
        _set_languages(tokenizer, family, selected_tokens)
    frames = {side: _build_frame(tokenizer, family, side, selected_tokens.get(side)) for side in SIDES}
    frames["source"][0] += leading_tokens
    if tokenizer.eos_token and not frames["target"][1]:  # Without it, training would never teach the model to stop.
        frames["target"][1] = [tokenizer.eos_token]
    return PromptTemplate(languages, prefix, frames), added_tokens


def _get_task_prefix(model_files: ModelFiles, languages: LanguagePair) -> str:
    """The prefix that the model's config lists for these languages, or else the family's."""
    task_prefixes = (prefix for pair, prefix in model_files.task_prefixes.items() if covers_pair(pair, languages))
    return next(task_prefixes, None) or get_model_family(model_files.model_type).format_default_prefix(*languages)


def _find_leading_tokens(tokenizer: Any, saved_settings: dict[str, Any], prefix: str) -> list[str]:
    """The special token that a prefix starts with, if any."""
    matches = list(compile_special_token_pattern(tokenizer).finditer(prefix))
    leading_tokens = [match[0] for match in matches if match.start() == 0]
    if prefix == saved_settings.get("prefix"):  # A trained model reads its prefix as it did in training.
        return [token for token in leading_tokens if token in saved_settings["frames"]["source"][0]]
    if len(matches) > len(leading_tokens):
        raise UserError(f"--prefix can hold one special token, at its start. Move or remove {matches[-1][0]}.")
    return leading_tokens


def _load_tokenizer(model_files: ModelFiles, family: ModelFamily) -> Any:
    def load_from_location(location: str, **options: Any) -> Any:
        tokenizer = AutoTokenizer.from_pretrained(location, **options)
        # Without its files a tokenizer class builds an empty vocabulary, without an error.
        names = set(tokenizer.vocab_files_names.values()) - {TOKENIZER_CONFIG}
        if names and not any((model_files.directory / name).is_file() for name in (*names, "tokenizer.json")):
            raise FileNotFoundError(f"it has no tokenizer ({' or '.join(sorted(names))})")
        return tokenizer

    # A tokenizer loads from a partly filled Hub cache without an error, but lacks its special tokens or chat template.
    if not (model_files.directory / TOKENIZER_CONFIG).is_file():
        model_files.download_files("special_tokens_map.json", "added_tokens.json", TOKENIZER_CONFIG)
    if family.uses_prompt and "chat_template" not in model_files.read_json(TOKENIZER_CONFIG):
        model_files.download_files(_CHAT_TEMPLATE)
    # The clean-up would remove the space that French puts before a question mark.
    tokenizer = model_files.load(load_from_location, clean_up_tokenization_spaces=False)
    config = model_files.read_json(TOKENIZER_CONFIG)
    if not config and tokenizer.eos_token is None:
        raise UserError(
            f"Cannot load {model_files.label}: {model_files.directory} lacks {TOKENIZER_CONFIG}, "
            "which sets eos_token. Restore the file; for a Hub model, check the connection and HF_HUB_OFFLINE."
        )
    # transformers replaces a custom tokenizer class with a generic one, which may split text differently.
    if config.get("auto_map") and not tokenizer_class_from_name(config.get("tokenizer_class") or ""):
        raise UserError(f"Cannot load {model_files.label}: {CUSTOM_CODE_HINT}")
    tokenizer.init_kwargs.pop("auto_map", None)  # The saved copy must not refer to custom code.
    if tokenizer.bos_token is None and "<s>" in tokenizer.get_added_vocab():
        tokenizer.bos_token = "<s>"  # mBART-50 leaves it unset, and CTranslate2 then writes a model it cannot load
    return tokenizer


def _get_saved_prefix(family: ModelFamily, saved_settings: dict[str, Any], languages: LanguagePair) -> str | None:
    """A trained model's prefix, as long as the languages are the ones it was trained for."""
    if not _was_trained_for(saved_settings, languages):
        return None
    # Marian has a token for each variety, such as >>pt_BR<< and >>pt_PT<<.
    names_variety = family.language_in_prefix and get_selected_tokens(family, saved_settings)
    return (
        None
        if names_variety and not is_same_variety(saved_settings["target_lang"], languages.target)
        else saved_settings["prefix"]
    )


def _was_trained_for(saved_settings: dict[str, Any], languages: LanguagePair) -> bool:
    return bool(saved_settings) and covers_pair(
        (saved_settings["source_lang"], saved_settings["target_lang"]), languages
    )


def _set_languages(tokenizer: Any, family: ModelFamily, selected_tokens: dict[str, str]) -> None:
    """Make the saved tokenizer default to these languages. mBART and M2M100 fail to load with an added one."""
    for side, token in selected_tokens.items():
        (code,) = find_language_tokens(family, [token])
        attribute = "src_lang" if side == "source" else "tgt_lang"
        if code not in getattr(tokenizer, "lang_code_to_id", [code]):
            code = tokenizer.src_lang
        setattr(tokenizer, attribute, code)
        tokenizer.init_kwargs[attribute] = code


def _build_frame(tokenizer: Any, family: ModelFamily, side: str, language_token: str | None) -> list[list[str]]:
    """The special tokens that the tokenizer puts before and after a text of this side."""
    text = {"text" if side == "source" else "text_target": "a"}
    framed_ids, text_ids = (tokenizer(**text, add_special_tokens=flag)["input_ids"] for flag in (True, False))
    start = next(i for i in range(len(framed_ids)) if framed_ids[i : i + len(text_ids)] == text_ids)
    names = {index: token for token, index in get_special_token_ids(tokenizer).items()}
    frame = [[names[index] for index in part] for part in (framed_ids[:start], framed_ids[start + len(text_ids) :])]
    if language_token is None:
        return frame
    return [[language_token if find_language_tokens(family, [token]) else token for token in part] for part in frame]
