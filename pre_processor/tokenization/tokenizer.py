"""`Tokenizer` maps text to ids and knows no language. `PairTokenizer` composes it with one `PromptTemplate`."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from dragoman.pre_processor.model_families import get_model_family
from dragoman.pre_processor.model_settings import RESTORE_HINT, SPECIAL_TOKEN_ROLES, TokenizerSettings
from dragoman.pre_processor.tokenization.backends import (
    RustBackend,
    SentencePieceBackend,
    TokenizerBackend,
    TokenizerFiles,
    TransformersBackend,
    deserialize_tokenizer,
    find_sentencepiece_files,
    get_external_token_ids,
    serialize_tokenizer,
)
from dragoman.pre_processor.tokenization.language_tokens import find_language_tokens
from dragoman.pre_processor.tokenization.language_varieties import LanguagePair
from dragoman.pre_processor.tokenization.templates import PromptTemplate
from dragoman.utils.errors import UserError
from dragoman.utils.languages import SIDES


@dataclass(frozen=True, eq=False)
class Tokenizer:
    """Built from the serialized files, so that it encodes exactly as a saved directory does.

    A side is "source" or "target". The two differ only for Marian, which has a SentencePiece model for each.
    """

    files: TokenizerFiles = field(repr=False)
    special_tokens: dict[str, str | None]  # by role
    external_token_ids: dict[str, int]  # the ids that a SentencePiece tokenizer keeps outside vocab.json
    spare_row_count: int = 0  # M2M100's embedding rows beyond its tokens

    @classmethod
    def from_transformers(cls, tokenizer: Any) -> Self:
        special_tokens = {role: getattr(tokenizer, f"{role}_token") for role in SPECIAL_TOKEN_ROLES}
        spare_row_count = getattr(tokenizer, "num_madeup_words", 0)
        return cls(serialize_tokenizer(tokenizer), special_tokens, get_external_token_ids(tokenizer), spare_row_count)

    @cached_property
    def transformers_tokenizer(self) -> Any:
        """The first access imports transformers."""
        return deserialize_tokenizer(self.files)

    @cached_property
    def backends(self) -> dict[str, TokenizerBackend]:
        if "tokenizer.json" in self.files:
            return dict.fromkeys(SIDES, RustBackend(self.files["tokenizer.json"], self.special_tokens["unk"]))
        return {side: self._build_backend(side) for side in SIDES}

    @cached_property
    def ids(self) -> dict[str, dict[str, int]]:
        """For each side, ids by token string."""
        return {side: {token: index for index, token in enumerate(self.backends[side].tokens)} for side in SIDES}

    def encode(self, side: str, texts: Sequence[str], frame: Sequence[Sequence[str]] = ((), ())) -> list[list[int]]:
        """`frame` holds the tokens to put before and after each text. No other special token is added."""
        before, after = ([self.ids[side][token] for token in tokens] for tokens in frame)
        return [before + row + after for row in self.backends[side].encode(texts)]

    def decode(self, side: str, rows: Sequence[Sequence[int]]) -> list[str]:
        """Special tokens are omitted."""
        return self.backends[side].decode(rows)

    def reload_files(self, files: TokenizerFiles) -> Self:
        """Return the tokenizer of the edited `files`, as transformers loads and saves them."""
        tokenizer = deserialize_tokenizer(files)
        return replace(self, files=serialize_tokenizer(tokenizer), external_token_ids=get_external_token_ids(tokenizer))

    def serialize_for_fingerprint(self) -> bytes:
        """The parts of the files that determine the ids of a text."""
        content = b""
        if "tokenizer.json" in self.files:
            description = json.loads(self.files["tokenizer.json"])
            content += json.dumps([description[name] for name in ("normalizer", "pre_tokenizer", "model")]).encode()
        for side in SIDES:
            content += json.dumps(self.backends[side].tokens).encode()
            if names := find_sentencepiece_files(self.files, side):
                content += self.files[names[0]]
        return content

    def _build_backend(self, side: str) -> TokenizerBackend:
        names = find_sentencepiece_files(self.files, side)
        if names is None:
            return TransformersBackend(self.transformers_tokenizer, side)
        ids = self.external_token_ids | json.loads(self.files[names[1]])
        special_tokens = [*self.external_token_ids, *filter(None, self.special_tokens.values())]
        return SentencePieceBackend(self.files[names[0]], ids, special_tokens, self.special_tokens["unk"] or "")


@dataclass(eq=False)
class PairTokenizer:
    """Encodes and decodes for one model and language pair."""

    tokenizer: Tokenizer
    template: PromptTemplate
    model_type: str
    added_languages: Sequence[str] = ()  # language tokens that the starting model has no embedding rows for
    decoding_options: dict[str, Any] = field(default_factory=dict)
    language_warnings: Sequence[str] = ()  # logged by `load_pair_tokenizer`, and not saved

    def __post_init__(self) -> None:
        self.family, self.files = get_model_family(self.model_type), self.tokenizer.files
        self.source_lang, self.target_lang = self.template.languages
        self.prefix, self.eos_token = self.template.prefix, self.tokenizer.special_tokens["eos"]
        before, after = self.template.frames["target"]
        self.target_token = before[0] if before else None  # forced as the first generated token
        # mBART-25 ends its labels with the language token, and starts the decoder from it.
        self.start_token = after[-1] if find_language_tokens(self.family, after) else None

    @classmethod
    def from_settings(cls, settings: TokenizerSettings, files: TokenizerFiles) -> Self:
        tokenizer = Tokenizer(files, settings.special_tokens, settings.added_tokens, settings.spare_rows)
        languages = LanguagePair(settings.source_lang, settings.target_lang)
        template = PromptTemplate(languages, settings.prefix, settings.frames, settings.suffix)
        return cls(tokenizer, template, settings.model_type, decoding_options=settings.decoding)

    @classmethod
    def load_saved(cls, directory: Path) -> Self:
        """Read what `save` wrote. Loading, encoding and decoding import neither torch nor transformers."""
        settings = TokenizerSettings.load(directory)
        try:
            return cls.from_settings(settings, {name: (directory / name).read_bytes() for name in settings.files})
        except OSError as error:
            raise UserError(f"Cannot read {error.filename}: {error.strerror}. {RESTORE_HINT}") from None

    @cached_property
    def settings(self) -> TokenizerSettings:
        tokenizer, template = self.tokenizer, self.template
        return TokenizerSettings(
            *(self.model_type, self.source_lang, self.target_lang, template.prefix, template.frames),
            *(tokenizer.special_tokens, tokenizer.external_token_ids, tokenizer.spare_row_count, list(tokenizer.files)),
            suffix=template.suffix,
            decoding=self.decoding_options,
        )

    def save(self, directory: Path) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        for name, content in self.files.items():
            (directory / name).write_bytes(content)
        self.settings.save(directory)

    def compute_fingerprint(self) -> str:
        """Changes when the ids of any text would. Checkpoints store it."""
        header = json.dumps([self.prefix, self.template.frames, self.tokenizer.external_token_ids])
        content = (header + self.template.suffix).encode() + self.tokenizer.serialize_for_fingerprint()
        return hashlib.sha256(content).hexdigest()[:16]

    def encode_sources(self, texts: Sequence[str]) -> list[list[int]]:
        formatted_texts = self.template.format_sources(texts, self.family)
        return self.tokenizer.encode("source", formatted_texts, self.template.frames["source"])

    def encode_targets(self, texts: Sequence[str]) -> list[list[int]]:
        return self.tokenizer.encode("target", self.template.format_targets(texts), self.template.frames["target"])

    def decode(self, ids: Sequence[Sequence[int]]) -> list[str]:
        texts = self.tokenizer.decode("target", ids)
        if self.family.is_decoder_only:  # The translation is the first line of the continuation.
            return [text.partition("\n")[0].strip() for text in texts]
        return [text.replace("\n", " ").strip() for text in texts]

    @property
    def text_prefix(self) -> str:
        return self.template.get_text_prefix(self.family)

    @property
    def backends(self) -> dict[str, TokenizerBackend]:
        return self.tokenizer.backends

    @property
    def ids(self) -> dict[str, dict[str, int]]:
        return self.tokenizer.ids

    @property
    def source_tokens(self) -> list[str]:
        """Token strings by id."""
        return self.backends["source"].tokens

    @property
    def target_tokens(self) -> list[str]:
        return self.backends["target"].tokens

    def copy_as_saved(self) -> Self:
        """Return what `load_saved` gives after `save`."""
        return replace(self, added_languages=())

    def replace_tokenizer(self, tokenizer: Tokenizer) -> Self:
        """For an edited `tokenizer`. Resizing the embeddings for it also covers `added_languages`."""
        return replace(self, tokenizer=tokenizer, added_languages=())

    def replace_decoding(self, decoding_options: dict[str, Any]) -> Self:
        return replace(self, decoding_options=decoding_options)
