import pytest


@pytest.fixture
def summary():
    scores = {"chrf": 60.0, "signature": "nrefs:1|tok:13a", "cut": 0}
    return {
        "model": "google-t5/t5-small",
        "revision": "0123456789abcdef",
        "source_lang": "eng_Latn",
        "target_lang": "no",
        "steps": 1200,
        "epochs": 3,
        "best_step": 800,
        "train_pairs": 4096,
        "train_tokens": 120000,
        "train_seconds": 61.2,
        "device": "cpu",
        "precision": "bf16",
        "num_beams": 2,
        "baseline": {"bleu": 30.123, **scores},
        "valid": {"bleu": 37.456, **scores},
    }
