"""A Translator whose model is a Python function, and whose tokens are characters."""

from types import SimpleNamespace

from dragoman.training_func.inference import Translator
from dragoman.training_func.inference.engines.base import GenerationConstraints, Hypothesis


class FunctionEngine:
    name = "function"

    def __init__(self, function, positions):
        self.function, self.inputs = function, []
        self.call_count = 0
        self.constraints = GenerationConstraints(start=0, forced_first=None, end=0, banned=[], positions=positions)

    def generate(self, requests, options):
        self.call_count += 1
        for index, (ids, _) in reversed(list(enumerate(requests))):
            self.inputs.append("".join(map(chr, ids)))
            generated_ids = list(map(ord, self.function(self.inputs[-1])))
            is_truncated, output_ids = len(generated_ids) > options.max_length, generated_ids[: options.max_length]
            ranks = range(options.n_best)
            yield index, [Hypothesis(output_ids + [ord("'")] * rank, is_truncated, -1.0 - rank) for rank in ranks]

    def close(self):
        pass


UNKNOWN = "\ufffd"


class CharacterTokens:
    def __getitem__(self, token_id):
        return chr(token_id)


def create_fake_translator(function, target_lang="de", positions=None, unknown_characters=""):
    """Return the translator and the list that records its model's inputs. The unknown token is `UNKNOWN`."""

    def encode_texts(texts):
        return [
            [ord(UNKNOWN if character in unknown_characters else character) for character in text] for text in texts
        ]

    def decode_rows(rows):
        return ["".join(map(chr, ids)).replace(UNKNOWN, "") for ids in rows]

    tokenizer_backend = SimpleNamespace(encode=encode_texts, decode=decode_rows, tokens=CharacterTokens())
    pair_tokenizer = SimpleNamespace(
        source_lang="en",
        target_lang=target_lang,
        prefix="any language: ",
        encode_sources=encode_texts,
        decode=decode_rows,
        backends={"source": tokenizer_backend, "target": tokenizer_backend},
        ids={"target": {UNKNOWN: ord(UNKNOWN), "x": ord("x")}},
        settings=SimpleNamespace(special_tokens={"unk": UNKNOWN}),
    )
    engine = FunctionEngine(function, positions)
    return Translator(engine, pair_tokenizer), engine.inputs
