"""The models that `--arch` builds, each with the recipe that trains it. A flag overrides any value."""

from typing import Any

_RECIPE: dict[str, Any] = {
    "max_positions": 1024,
    "optimizer": "muon",
    "dropout": 0.15,
    # Dropout only slows learning while the data is new, and is needed more with each repeat. Raising it by the epoch
    # fits it to any corpus size and time limit without knowing either.
    "dropout_warmup_epochs": 15,
    "token_dropout": 0.12,
    "label_smoothing": 0.1,
    "weight_decay": 0.1,
    # Weight decay shrinks the random initialization, and a short run has fewer updates for that.
    "weight_decay_steps": 3000,
    "length_penalty": 1.5,  # Models trained from scratch produce outputs that are too short.
}


def _build_preset(layers: int, width: int, heads: int, ffn_size: int, **recipe: Any) -> dict[str, Any]:
    shape = {"encoder_layers": layers, "decoder_layers": layers, "width": width, "heads": heads, "ffn_size": ffn_size}
    return shape | _RECIPE | recipe


PRESETS = {
    "tiny": _build_preset(4, 128, 4, 256, vocab_size=6000, learning_rate=5e-3),
    "small": _build_preset(4, 256, 4, 1024, vocab_size=8000, learning_rate=3e-3),
    "base": _build_preset(6, 512, 8, 2048, vocab_size=32000, learning_rate=1.5e-3),
    "big": _build_preset(6, 1024, 16, 4096, vocab_size=32000, learning_rate=1e-3),
}
DEFAULT_LENGTH = 256
_DEFAULT_EPOCHS = 20
_DEBUG_PAIR_COUNT = 32


def get_disabled_schedules(settings: dict[str, Any]) -> dict[str, Any]:
    """Return the recipe values that are disabled because they would scale an explicit value in `settings`."""
    is_disabled = {
        "dropout_warmup_epochs": "dropout" in settings,
        "token_dropout": settings.get("dropout") == 0,
        "weight_decay_steps": "weight_decay" in settings,
    }
    return {name: _RECIPE[name] for name in is_disabled if is_disabled[name]}


def get_preset(settings: dict[str, Any]) -> dict[str, Any]:
    """Return the defaults that --arch and --debug imply, given the explicit `settings`."""
    preset = {"n_samples": _DEBUG_PAIR_COUNT} if settings.get("debug") else {}
    return preset | _get_architecture_preset(settings) if settings.get("arch") in PRESETS else preset


def _get_architecture_preset(settings: dict[str, Any]) -> dict[str, Any]:
    preset = PRESETS[settings["arch"]] | {"is_pretrained": False}
    for limit in "max_input_length", "max_target_length":
        preset["max_positions"] = max(preset["max_positions"], settings.get(limit, 0) + 1)
        preset[limit] = min(DEFAULT_LENGTH, settings.get("max_positions", DEFAULT_LENGTH))
    if "tokenizer" in settings:
        del preset["vocab_size"]
    else:
        preset["repair_vocab"] = False  # A new tokenizer covers its corpus.
    for name in get_disabled_schedules(settings):
        del preset[name]
    if settings.get("optimizer", "muon") != "muon":
        del preset["learning_rate"]
    if not any(map(settings.get, ("max_steps", "max_minutes", "debug"))):
        preset["epochs"] = _DEFAULT_EPOCHS
    return preset
