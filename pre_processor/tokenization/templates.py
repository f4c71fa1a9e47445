"""The prefix, suffix and language tokens of one language pair, and their construction for a prompted model."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from dragoman.pre_processor.model_families import ModelFamily
from dragoman.pre_processor.tokenization.language_varieties import LanguagePair, get_variety_name
from dragoman.utils.errors import UserError

_DEFAULT_PROMPT = "{source_lang}: {text}\n{target_lang}:"
# Private-use characters that mark the two messages in a rendered chat template.
_USER_MARKER, _ASSISTANT_MARKER = "\ue000", "\ue001"


@dataclass(frozen=True)
class PromptTemplate:
    """Holds text and token strings but no ids, so it stays valid when the vocabulary is extended or trimmed."""

    languages: LanguagePair
    prefix: str
    frames: dict[str, list[list[str]]]  # for each side, the special and language tokens before and after the text
    suffix: str = ""

    def get_text_prefix(self, family: ModelFamily) -> str:
        """Return `prefix` without a leading token that the frame holds too, such as Marian's language token."""
        last_frame_token = "".join(self.frames["source"][0][-1:])
        return self.prefix if family.is_decoder_only else self.prefix.removeprefix(last_frame_token)

    def format_sources(self, texts: Sequence[str], family: ModelFamily) -> list[str]:
        prefix = self.get_text_prefix(family)
        return [prefix + text + self.suffix for text in texts]

    def format_targets(self, texts: Sequence[str]) -> Sequence[str]:
        # A target that continues the prompt's line starts with a space, as words do in the pretraining text.
        continues_line = self.suffix[-1:].strip() and not self.frames["source"][1]
        return [f" {text}" for text in texts] if continues_line else texts


def build_prompted_template(
    tokenizer: Any,
    family: ModelFamily,
    languages: LanguagePair,
    prefix: str | None,
    prompt: str | None,
    saved_settings: dict[str, Any],
) -> PromptTemplate:
    """`saved_settings` are those of a model that was trained on `languages`, which keeps its prompt."""
    if tokenizer.eos_token is None:
        raise UserError("The model's tokenizer has no eos_token, so generation could never stop. Choose another model.")
    if prompt:
        template = _parse_prompt(tokenizer, languages, prompt)
    elif saved_settings:
        suffix = saved_settings.get("suffix", "")
        template = PromptTemplate(languages, saved_settings["prefix"], saved_settings["frames"], suffix)
    elif tokenizer.chat_template:
        template = PromptTemplate(languages, family.format_default_prefix(*languages), _build_chat_frames(tokenizer))
    else:
        template = _parse_prompt(tokenizer, languages, _DEFAULT_PROMPT)
    if not family.is_decoder_only:  # The decoder has its own sequence, which ends with EOS.
        template = replace(template, frames=template.frames | {"target": [[], [tokenizer.eos_token]]})
    if prefix in (None, template.prefix):
        return template
    if match := compile_special_token_pattern(tokenizer).search(prefix):
        raise UserError(f"--prefix holds the special token {match[0]}. Put it in a --prompt, around {{text}}.")
    return replace(template, prefix=prefix)


def compile_special_token_pattern(tokenizer: Any) -> re.Pattern[str]:
    """Match the special tokens. The backends encode them as plain text, so they belong in a frame."""
    tokens = [added.content for added in tokenizer.added_tokens_decoder.values() if added.special]
    return re.compile("|".join(map(re.escape, sorted(tokens, key=len, reverse=True))) or "(?!)")


def _parse_prompt(tokenizer: Any, languages: LanguagePair, prompt: str) -> PromptTemplate:
    prompt = prompt.replace("\\n", "\n")  # A shell does not expand the escape.
    for name, language in zip(("{source_lang}", "{target_lang}"), languages, strict=True):
        prompt = prompt.replace(name, get_variety_name(language))
    prefix, _, suffix = prompt.partition("{text}")
    # The source needs a terminator, and a trailing space belongs to the first target token.
    suffix, pattern = suffix.rstrip(" ") or "\n", compile_special_token_pattern(tokenizer)
    text_start = max((match.end() for match in pattern.finditer(prefix)), default=0)
    text_end = min((match.start() for match in pattern.finditer(suffix)), default=len(suffix))
    before, after = _tokenize_text(tokenizer, prefix[:text_start]), _tokenize_text(tokenizer, suffix[text_end:])
    if tokenizer("a")["input_ids"][0] == tokenizer.bos_token_id and before[:1] != [tokenizer.bos_token]:
        before.insert(0, tokenizer.bos_token)
    frames = {"source": [before, after], "target": [[], [tokenizer.eos_token]]}
    return PromptTemplate(languages, prefix[text_start:], frames, suffix[:text_end])


def _build_chat_frames(tokenizer: Any) -> dict[str, list[list[str]]]:
    def render_chat(*messages: tuple[str, str], **options: bool) -> str:
        chat = [{"role": role, "content": content} for role, content in messages]
        return tokenizer.apply_chat_template(chat, tokenize=False, enable_thinking=False, **options)

    before, _, after = render_chat(("user", _USER_MARKER), add_generation_prompt=True).partition(_USER_MARKER)
    dialogue = render_chat(("user", _USER_MARKER), ("assistant", _ASSISTANT_MARKER))
    trailing_tokens = _tokenize_text(tokenizer, dialogue.partition(_ASSISTANT_MARKER)[2])
    end_token = next((token for token in trailing_tokens if token in tokenizer.get_added_vocab()), tokenizer.eos_token)
    source_frame = [_tokenize_text(tokenizer, before.rstrip(" ")), _tokenize_text(tokenizer, after)]
    return {"source": source_frame, "target": [[], [end_token]]}


def _tokenize_text(tokenizer: Any, text: str) -> list[str]:
    return tokenizer.convert_ids_to_tokens(tokenizer(text, add_special_tokens=False)["input_ids"])
