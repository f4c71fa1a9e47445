"""`--keep_general`: the validated and saved weights are `pretrained + alpha * (finetuned - pretrained)`.

A small alpha keeps most of the in-domain gain and avoids most of the out-of-domain loss. Training is unchanged.
"""

from typing import Any

import torch

from dragoman.training_func.models.weights import copy_with_shared_storage

# alpha = tuned_share ** power. The encoder's changes cause more of the gain, and the decoder's more of the loss.
_ENCODER_POWER, _DECODER_POWER = 0.5, 1.5


class PretrainedWeights:
    def __init__(self, model: Any, added_ids: dict[Any, list[int]]) -> None:
        """`added_ids` maps each vocabulary matrix to its new rows, which keep their fine-tuned values."""
        parameters = dict(model.named_parameters())
        self._weights = {name: value.detach().to("cpu", copy=True) for name, value in parameters.items()}
        self._added_ids = {name: added_ids[value] for name, value in parameters.items() if value in added_ids}

    @torch.no_grad()
    def interpolate_with(self, trained_model: Any, tuned_share: float) -> Any:
        """Return a copy of `trained_model` with interpolated weights."""
        result = copy_with_shared_storage(trained_model)
        for name, value in result.named_parameters():
            power = 1.0
            if trained_model.config.is_encoder_decoder:
                power = _ENCODER_POWER if "encoder" in name.split(".") else _DECODER_POWER
            interpolated = self._weights[name].to(value.device).lerp(value, tuned_share**power)
            if rows := self._added_ids.get(name):
                interpolated[rows] = value[rows]
            value.data = interpolated
        return result
