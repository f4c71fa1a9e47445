"""Tiny random models with each family's real config switches and tokenizer class, built without the network.

Beside FAMILIES there are the variants in VARIANTS, and the decoder-only models in DECODERS.
The text below is model-written.
"""

import atexit
import io
import json
import shutil
import tempfile
from collections import Counter
from functools import cache
from pathlib import Path

from dragoman.pre_processor.model_files import find_model
from dragoman.pre_processor.tokenization.extension import repair_vocabulary
from dragoman.pre_processor.tokenization.loading import load_pair_tokenizer

FAMILIES = ("t5", "flan-t5", "mt5", "marian", "bart", "mbart", "m2m100", "nllb")
VARIANTS = ("marian-multi", "marian-separate", "mbart25")
DECODERS = ("gpt2", "llama", "qwen2", "qwen3")

PAIRS = (
    ("The ferry leaves the harbour at seven.", "Die Fähre verlässt den Hafen um sieben."),
    ("A quick brown dog jumps over the lazy fox.", "Ein schneller brauner Hund springt über den faulen Fuchs."),
    ("Please close the window, it is very cold!", "Bitte schließen Sie das Fenster, es ist sehr kalt!"),
    ("Where can I buy a ticket for the train?", "Wo kann ich eine Karte für den Zug kaufen?"),
    ("Two children are playing in the garden.", "Zwei Kinder spielen im Garten."),
    ("My neighbour repairs old bicycles.", "Mein Nachbar repariert alte Fahrräder."),
    ("We cook soup with onions and potatoes.", "Wir kochen Suppe mit Zwiebeln und Kartoffeln."),
    ("The woman reads a book in the kitchen.", "Die Frau liest ein Buch in der Küche."),
    ("A man in a red jacket is waiting outside.", "Ein Mann in einer roten Jacke wartet draußen."),
    ("You can hear the birds in the morning.", "Am Morgen kann man die Vögel hören."),
    ("Our house has 12 rooms and 3 doors.", "Unser Haus hat 12 Zimmer und 3 Türen."),
    ("The cat sleeps on the warm stones.", "Die Katze schläft auf den warmen Steinen."),
)
ENGLISH, GERMAN = (list(side) for side in zip(*PAIRS, strict=True))
FOREIGN = ["Muž běží přes náměstí, když prší.", "Женщина читает книгу на кухне.", "两个孩子在花园里玩。"]
_COMMON_TEXTS = [
    "translate English to German: translate German to English:",
    "a b c d e f g h i j k l m n o p q r s t u v w x y z A B C D E F G H I J K L M N O P Q R S T U V W X Y Z",
    "0 1 2 3 4 5 6 7 8 9 . , ; : ! ? ' \" - ( ) % / >",
]
_BART_SHAPE = {
    "d_model": 32,
    "encoder_layers": 2,
    "decoder_layers": 2,
    "encoder_attention_heads": 4,
    "decoder_attention_heads": 4,
    "encoder_ffn_dim": 64,
    "decoder_ffn_dim": 64,
    "encoder_layerdrop": 0.0,
    "decoder_layerdrop": 0.0,
    "max_position_embeddings": 512,
    "init_std": 0.1,
}
_CHAT_TEMPLATE = (
    "{% for message in messages %}<turn>{{ message.role }}\n{{ message.content }}</turn>\n{% endfor %}"
    "{% if add_generation_prompt %}<turn>assistant\n{% endif %}"
)
_GEMMA_SHAPE = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "max_position_embeddings": 512,
    "initializer_range": 0.1,
}
_SIGLIP_SHAPE = {
    "hidden_size": 8,
    "intermediate_size": 8,
    "num_hidden_layers": 1,
    "num_attention_heads": 1,
    "image_size": 8,
    "patch_size": 4,
}
_FAIRSEQ_SPECIALS = ["<s>", "<pad>", "</s>", "<unk>"]


@cache
def get_tiny_model_directory(family: str) -> Path:
    """A saved model and tokenizer, shared by the whole process: copy it before changing it."""
    import torch
    import transformers

    transformers.utils.logging.disable_progress_bar()
    directory = Path(tempfile.mkdtemp(prefix="tiny-model-"))
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    builders = {
        "flan": _build_t5,
        "t5": _build_t5,
        "mt5": _build_t5,
        "marian": _build_marian,
        "bart": _build_bart,
        "mbart": _build_mbart,
        "mbart25": _build_mbart,
    }
    builders |= dict.fromkeys((*DECODERS, "phi"), _build_decoder)
    builders |= {
        "madlad": _build_madlad,
        "t5gemma": _build_t5gemma,
        "t5gemma2": _build_t5gemma,
        "gemma3": _build_gemma3,
        "qwen3_5": _build_qwen3_5,
    }
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(0)
        tokenizer, model = builders.get(family.partition("-")[0], _build_m2m100)(family, directory)
    tokenizer.save_pretrained(directory / family)
    model.save_pretrained(directory / family)
    return directory / family


def find_tiny_model(family):
    return find_model(str(get_tiny_model_directory(family)))


def copy_tiny_model(family, directory, file_name="config.json", **changes):
    """Copy the model to `directory`, with `changes` applied to one of its JSON files."""
    shutil.copytree(get_tiny_model_directory(family), directory)
    _write_file(directory / file_name, json.loads((directory / file_name).read_text()) | changes)
    return directory


@cache
def load_tiny_tokenizer(family: str):
    """The family's tokenizer from English to German."""
    return load_pair_tokenizer(find_tiny_model(family), "en", "de")


@cache
def load_tiny_repaired_tokenizer(family: str):
    """The same, with characters and subwords for FOREIGN."""
    return repair_vocabulary(load_tiny_tokenizer(family), Counter("".join(FOREIGN * 25)), FOREIGN * 25)


@cache
def _train_sentencepiece(model_type, *texts):
    import sentencepiece
    from sentencepiece import sentencepiece_model_pb2

    model_buffer = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([*texts, *_COMMON_TEXTS]),
        model_writer=model_buffer,
        model_type=model_type,
        vocab_size=220,
        hard_vocab_limit=False,
        character_coverage=1.0,
        num_threads=1,
        minloglevel=2,
    )
    return sentencepiece_model_pb2.ModelProto.FromString(model_buffer.getvalue())


def _list_pieces(proto):
    return [(piece.piece, piece.score) for piece in proto.pieces[3:]]


def _assign_ids(tokens):
    return {token: index for index, token in enumerate(dict.fromkeys(tokens))}


def _write_file(path, content):
    path.write_bytes(json.dumps(content).encode() if isinstance(content, dict) else content.SerializeToString())
    return str(path)


def _build_t5(family, directory):
    import torch
    import transformers

    proto = _train_sentencepiece("unigram", *ENGLISH, *GERMAN)
    sentinels = [(f"<extra_id_{number}>", 0.0) for number in (3, 2, 1, 0)]
    tokenizer = transformers.T5Tokenizer(
        vocab=[("<pad>", 0.0), ("</s>", 0.0), ("<unk>", 0.0), *_list_pieces(proto), *sentinels],
        extra_ids=4,
        _spm_precompiled_charsmap=proto.normalizer_spec.precompiled_charsmap,
    )
    config = (transformers.MT5Config if family == "mt5" else transformers.T5Config)(
        vocab_size=len(tokenizer) + 4,  # real T5 models have spare rows too
        d_model=32,
        d_kv=8,
        d_ff=64,
        num_layers=2,
        num_heads=4,
        decoder_start_token_id=0,
        feed_forward_proj="relu" if family == "t5" else "gated-gelu",
        tie_word_embeddings=family == "t5",
    )
    model = transformers.AutoModelForSeq2SeqLM.from_config(config)
    if family != "t5":
        model.lm_head.weight = torch.nn.Parameter(torch.randn_like(model.lm_head.weight) * 32**-0.5)
        model.config.tie_word_embeddings = False
    return tokenizer, model


def _build_madlad(family, directory):
    """A T5 whose language tokens are ordinary pieces, and whose ids 0 to 2 are <unk>, padding and the end token."""
    import transformers

    proto = _train_sentencepiece("unigram", *ENGLISH, *GERMAN)
    first = ["<unk>", "<s>", "</s>", "<2de>", "<2en>", "<2zh>", "<2zh_Hant>", "<2CA>", "<2translate>"]
    vocab = [*((token, 0.0) for token in first), *_list_pieces(proto)]
    tokenizer = transformers.T5Tokenizer(vocab=vocab, extra_ids=0, pad_token="<s>")
    shape = {"d_model": 32, "d_kv": 8, "d_ff": 64, "num_layers": 2, "num_heads": 4, "feed_forward_proj": "gated-gelu"}
    ids = {"decoder_start_token_id": 0, "pad_token_id": 1, "eos_token_id": 2}
    config = transformers.T5Config(vocab_size=len(tokenizer), **shape, **ids)
    return tokenizer, transformers.T5ForConditionalGeneration(config)


def _build_gemma_tokenizer():
    """It adds a BOS token and no end token."""
    import transformers

    pieces = [piece for piece, _ in _list_pieces(_train_sentencepiece("bpe", *ENGLISH, *GERMAN))]
    ids = _assign_ids(["<pad>", "<eos>", "<bos>", "<unk>", "<mask>", "\n", *pieces])
    return transformers.GemmaTokenizer(vocab=ids, merges=_find_merges(ids), add_bos_token=True)


def _find_merges(ids):
    splits = ((piece[:index], piece[index:]) for piece in ids for index in range(1, len(piece)))
    return [(left, right) for left, right in splits if left in ids and right in ids]


def _add_chat_template(tokenizer):
    tokenizer.add_special_tokens({"extra_special_tokens": ["<turn>", "</turn>"]})
    tokenizer.chat_template = _CHAT_TEMPLATE
    return tokenizer


def _build_t5gemma(family, directory):
    import transformers

    tokenizer = _build_gemma_tokenizer()
    stack = _GEMMA_SHAPE | {"vocab_size": len(tokenizer)}
    if family == "t5gemma":
        config = transformers.T5GemmaConfig(encoder=stack, decoder=stack, vocab_size=len(tokenizer))
    else:
        encoder = {"text_config": stack, "vision_config": _SIGLIP_SHAPE, "mm_tokens_per_image": 4}
        config = transformers.T5Gemma2Config(encoder=encoder, decoder=stack)
    return tokenizer, transformers.AutoModelForSeq2SeqLM.from_config(config)


def _build_gemma3(family, directory):
    import transformers

    tokenizer = _add_chat_template(_build_gemma_tokenizer())
    text_config = _GEMMA_SHAPE | {"vocab_size": len(tokenizer)}
    config = transformers.Gemma3Config(text_config=text_config, vision_config=_SIGLIP_SHAPE, mm_tokens_per_image=4)
    return tokenizer, transformers.Gemma3ForConditionalGeneration(config)


def _build_qwen3_5(family, directory):
    import transformers

    tokenizer = _add_chat_template(transformers.GPT2Tokenizer(**_train_byte_level_bpe([])))
    linear = {f"linear_{name}": 4 for name in ("key_head_dim", "value_head_dim", "num_key_heads", "num_value_heads")}
    layers = {"layer_types": ["linear_attention", "full_attention"], "head_dim": 32, "vocab_size": len(tokenizer)}
    vision = {"depth": 1, "hidden_size": 8, "intermediate_size": 8, "num_heads": 1, "out_hidden_size": 32}
    config = transformers.Qwen3_5Config(text_config=_GEMMA_SHAPE | linear | layers, vision_config=vision)
    return tokenizer, transformers.Qwen3_5ForConditionalGeneration(config)


def _build_marian(family, directory):
    import transformers

    source, target = _train_sentencepiece("unigram", *ENGLISH), _train_sentencepiece("unigram", *GERMAN)
    source_pieces, target_pieces = ([piece for piece, _ in _list_pieces(proto)] for proto in (source, target))
    separate = family == "marian-separate"
    languages = [">>deu<<", ">>nld<<", ">>fra<<"] if family == "marian-multi" else []
    if separate:
        ids, target_ids = (_assign_ids(["</s>", "<unk>", "<pad>", *side]) for side in (source_pieces, target_pieces))
    else:
        ids = target_ids = _assign_ids(["</s>", "<unk>", *languages, *source_pieces, *target_pieces, "<pad>"])
    tokenizer = transformers.MarianTokenizer(
        _write_file(directory / "source.spm", source),
        _write_file(directory / "target.spm", target),
        _write_file(directory / "vocab.json", ids),
        _write_file(directory / "target_vocab.json", target_ids) if separate else None,
        source_lang="en",
        target_lang="mul" if languages else "de",
        separate_vocabs=separate,
    )
    config = transformers.MarianConfig(
        vocab_size=len(ids),
        decoder_vocab_size=len(target_ids),
        share_encoder_decoder_embeddings=not separate,
        activation_function="swish",
        scale_embedding=True,
        pad_token_id=ids["<pad>"],
        decoder_start_token_id=ids["<pad>"],
        eos_token_id=0,
        forced_eos_token_id=0,
        **_BART_SHAPE,
    )
    model = transformers.MarianMTModel(config)
    model.final_logits_bias.normal_(std=0.1)
    model.generation_config.bad_words_ids = [[ids["<pad>"]]]
    return tokenizer, model


def _train_byte_level_bpe(special_tokens):
    from tokenizers import Tokenizer, models, pre_tokenizers, trainers

    trained = Tokenizer(models.BPE())
    trained.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    trainer = trainers.BpeTrainer(
        vocab_size=380,
        special_tokens=special_tokens,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    trained.train_from_iterator(ENGLISH + GERMAN, trainer)
    learned = json.loads(trained.to_str())["model"]
    return {"vocab": learned["vocab"], "merges": list(map(tuple, learned["merges"]))}


def _build_decoder(family, directory):
    """GPT-2 has no chat template. Phi is a family that Dragoman does not know, with a bias on its head."""
    import transformers

    tokenizer = transformers.GPT2Tokenizer(**_train_byte_level_bpe([]))
    if family != "gpt2":
        _add_chat_template(tokenizer)
    shape = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "max_position_embeddings": 512}
    if family != "gpt2":
        rope = {"rope_type": "default", "rope_theta": 500.0}
        shape |= {"num_key_value_heads": 2, "intermediate_size": 64, "rope_parameters": rope}
    shape |= {"llama": {"tie_word_embeddings": True}, "qwen3": {"head_dim": 16}}.get(family, {})
    ids = dict.fromkeys(("bos_token_id", "eos_token_id"), tokenizer.eos_token_id)
    config = transformers.AutoConfig.for_model(family, vocab_size=len(tokenizer), initializer_range=0.1, **ids, **shape)
    return tokenizer, transformers.AutoModelForCausalLM.from_config(config)


def _build_bart(family, directory):
    import transformers

    tokenizer = transformers.BartTokenizer(**_train_byte_level_bpe(_FAIRSEQ_SPECIALS))
    model = transformers.BartForConditionalGeneration(transformers.BartConfig(vocab_size=len(tokenizer), **_BART_SHAPE))
    # Real BART checkpoints come with summarization settings.
    model.generation_config.update(forced_bos_token_id=0, min_length=12, no_repeat_ngram_size=3, num_beams=4)
    return tokenizer, model


def _build_mbart(family, directory):
    import transformers
    from transformers.models.mbart.tokenization_mbart import FAIRSEQ_LANGUAGE_CODES as CODES_25
    from transformers.models.mbart50.tokenization_mbart50 import FAIRSEQ_LANGUAGE_CODES as CODES_50

    proto = _train_sentencepiece("unigram", *ENGLISH, *GERMAN)
    is_50 = family == "mbart"
    last = [*(CODES_50 if is_50 else CODES_25), "<mask>"]
    tokenizer = (transformers.MBart50Tokenizer if is_50 else transformers.MBartTokenizer)(
        vocab=[*((token, 0.0) for token in _FAIRSEQ_SPECIALS), *_list_pieces(proto), *((token, 0.0) for token in last)],
        _spm_precompiled_charsmap=proto.normalizer_spec.precompiled_charsmap,
    )
    config = transformers.MBartConfig(
        vocab_size=len(tokenizer),
        scale_embedding=True,
        decoder_start_token_id=2 if is_50 else None,
        tokenizer_class=type(tokenizer).__name__,
        **_BART_SHAPE,
    )
    return tokenizer, transformers.MBartForConditionalGeneration(config)


def _build_m2m100(family, directory):
    import transformers
    from transformers.models.m2m_100.tokenization_m2m_100 import FAIRSEQ_LANGUAGE_CODES

    proto = _train_sentencepiece("bpe", *ENGLISH, *GERMAN)
    ids = _assign_ids([*_FAIRSEQ_SPECIALS, *(piece for piece, _ in _list_pieces(proto))])
    if family == "m2m100":
        tokenizer = transformers.M2M100Tokenizer(
            _write_file(directory / "vocab.json", ids),
            _write_file(directory / "sentencepiece.bpe.model", proto),
            additional_special_tokens=[f"__{code}__" for code in FAIRSEQ_LANGUAGE_CODES["m2m100"]],
        )
        size = len(ids) + 100 + tokenizer.num_madeup_words
    else:
        assert family in ("nllb", "nllb-moe"), f"no tiny {family} model"
        tokenizer = transformers.NllbTokenizer(
            vocab=ids,
            merges=_find_merges(ids),
            _spm_precompiled_charsmap=proto.normalizer_spec.precompiled_charsmap,
        )
        size = len(tokenizer) + 2
    if family == "nllb-moe":
        experts = {"num_experts": 2, "encoder_sparse_step": 2, "decoder_sparse_step": 2}
        config = transformers.NllbMoeConfig(vocab_size=size, **experts, **_BART_SHAPE)
        return tokenizer, transformers.NllbMoeForConditionalGeneration(config)
    config = transformers.M2M100Config(vocab_size=size, attention_dropout=0.1, **_BART_SHAPE)
    return tokenizer, transformers.M2M100ForConditionalGeneration(config)
