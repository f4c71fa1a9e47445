import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode
from transformers.activations import ACT2FN

from dragoman.training_func.models.loss import PlainLoss, send_batch
from dragoman.training_func.models.packed.cuda import vocabulary
from dragoman.training_func.models.packed.cuda.activation import ACTIVATIONS, apply_activation
from dragoman.training_func.models.packed.cuda.attention import VarlenAttention
from dragoman.training_func.models.packed.cuda.dropout import Dropout
from dragoman.training_func.models.packed.cuda.kernels import TritonKernels
from dragoman.training_func.models.packed.cuda.residual_norm import add_and_normalize
from dragoman.training_func.models.packed.packed_loss import PackedLoss
from dragoman.training_func.models.packed.packing import get_bucket_size, pack_varlen
from tests.training_func.models.test_packed import (
    DEVICE,
    assert_same_gradients,
    compute_loss_and_gradients,
    load_model_and_pairs,
)


def make_dropout(rate, seed=0, site=1, scale=1.0):
    return Dropout(torch.tensor(seed, dtype=torch.int32, device=DEVICE), torch.tensor(scale, device=DEVICE), rate, site)


def make_inputs(*shapes):
    torch.manual_seed(0)
    return [torch.randn(shape, device=DEVICE, requires_grad=True) for shape in shapes]


def assert_same_function(actual, expected, inputs):
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)
    weights = torch.randn_like(expected)
    gradients = (torch.autograd.grad(output, inputs, weights) for output in (actual, expected))
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-4)


class ForbidHostReads(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        assert not {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & {*function.tags}, function
        return function(*arguments, **options or {})


@pytest.mark.parametrize("family", ["flan-t5", "marian", "qwen3"])
def test_loss_and_gradients_equal_the_plain_ones_without_a_host_read(family, monkeypatch):
    """On a GPU, test_fast_path.py does this for every family."""
    monkeypatch.setattr(vocabulary, "_CHUNK_LOGITS", 10_000)
    model, pairs = load_model_and_pairs(family)
    pairs = [side[4:6] for side in pairs]
    expected = compute_loss_and_gradients(PlainLoss(model, smoothing=0.1), pairs, training=True)
    loss = PackedLoss(model, TritonKernels(torch.float32, DEVICE), smoothing=0.1).train()
    loss.zero_grad()
    with ForbidHostReads():
        objective, plain = loss(loss.build_device_batch(*pairs, DEVICE), 0.01)
        objective.backward()
    gradients = {name: each.grad for name, each in model.named_parameters() if each.grad is not None}
    assert_same_gradients((objective.item(), plain.item(), gradients), expected)


@pytest.mark.gpu
@pytest.mark.parametrize("family", ["t5", "bart", "nllb", "gpt2"])
@pytest.mark.parametrize("lengths", [[(1, 1)], [(200, 3), (2, 250), (131, 140)], [(1, 2)] * 150, [(31, 32)] * 40])
def test_any_bucket_gives_the_plain_result(family, lengths):
    model, random = load_model_and_pairs(family)[0], np.random.default_rng(0)
    pairs = [[random.integers(3, 50, length) for length in side] for side in zip(*lengths, strict=True)]
    actual = compute_loss_and_gradients(PackedLoss(model, TritonKernels(torch.float32, DEVICE)), pairs)
    assert_same_gradients(actual, compute_loss_and_gradients(PlainLoss(model), pairs), tolerance=2e-3)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("family", "dtype"), [("t5", torch.bfloat16), ("marian", torch.bfloat16), ("marian", torch.float16)]
)
def test_16_bit_error_at_a_real_size_is_within_that_of_autocast(family, dtype):
    config = load_model_and_pairs(family)[0].config
    config.update({"d_model": 256, "d_kv": 64, "vocab_size": 20_001, "decoder_vocab_size": 20_001, "init_std": 0.03})
    model, random = type(load_model_and_pairs(family)[0])(config).to(DEVICE), np.random.default_rng(0)
    pairs = [[random.zipf(1.2, length) % 20_000 + 1 for length in random.integers(2, 150, 60)] for _ in range(2)]
    exact = compute_loss_and_gradients(PlainLoss(model), pairs)
    autocast = compute_loss_and_gradients(PlainLoss(model), pairs, autocast=True)
    actual = compute_loss_and_gradients(PackedLoss(model, TritonKernels(dtype, DEVICE)), pairs)
    assert actual[0] == pytest.approx(exact[0], rel=1e-3)
    errors = [
        sum((it[2][name] - exact[2][name]).square().sum() for name in exact[2]).sqrt() for it in (actual, autocast)
    ]
    assert errors[0] < 1.5 * errors[1]


def test_weight_copies_follow_the_parameters():
    layer, kernels = torch.nn.Linear(4, 4, device=DEVICE), TritonKernels(torch.float32, DEVICE)
    (inputs,) = make_inputs((2, 4))
    for _ in range(2):
        kernels.begin_forward(is_training=True)
        torch.testing.assert_close(kernels.project(inputs, (layer,)), layer(inputs))
        layer.reset_parameters()


@pytest.mark.parametrize("name", ACTIVATIONS)
@pytest.mark.parametrize("is_gated", [False, True])
def test_activation_with_dropout_equals_torchs(name, is_gated):
    (inputs,), dropout = make_inputs((9, 48)), make_dropout(0.3)
    expected = ACT2FN[name](inputs[:, :24]) * inputs[:, 24:] if is_gated else ACT2FN[name](inputs)
    expected = expected * apply_activation(torch.ones_like(expected), "linear", False, dropout)
    assert_same_function(apply_activation(inputs, name, is_gated, dropout), expected, [inputs])


@pytest.mark.parametrize("is_pre_norm", [False, True])
def test_residual_norm_with_dropout_equals_torchs(is_pre_norm):
    norm, dropout = torch.nn.LayerNorm(24, device=DEVICE), make_dropout(0.3)
    residual, branch = make_inputs((70, 24), (70, 24))
    total = residual + branch * apply_activation(torch.ones_like(branch), "linear", False, dropout)
    expected = torch.cat([total if is_pre_norm else norm(total), norm(total)])
    actual = torch.cat(add_and_normalize(residual, branch, norm, is_pre_norm, dropout))
    assert_same_function(actual, expected, [residual, branch, *norm.parameters()])


def test_attention_uses_one_dropout_mask_in_both_passes():
    length, dropout = 40, make_dropout(0.3)
    side = send_batch(pack_varlen([np.ones(length)]), DEVICE)
    plan = VarlenAttention(side, side, head_count=1, is_causal=False, bias=None)
    # With equal scores and one-hot values, the output is the mask over the length.
    probe = F.pad(torch.eye(len(side["ids"]), 64, device=DEVICE), (128, 0))
    mask = plan.attend(probe, None, 1.0, dropout)[:length, :length] * length
    assert (mask == 0).float().mean().item() == pytest.approx(0.3, abs=0.04)
    (inputs,) = make_inputs((len(probe), 48))
    query, key, value = inputs[:length].chunk(3, 1)
    expected = ((query @ key.t() * 0.25).softmax(1) * mask) @ value
    assert_same_function(plan.attend(inputs, None, 0.25, dropout)[:length], expected, [inputs])


def test_masks_have_the_scaled_rate_and_are_independent():
    ones = torch.ones(100, 200, device=DEVICE)
    masks = [
        apply_activation(ones, "linear", False, make_dropout(0.6, seed, site, scale=0.5))
        for seed, site in ((0, 1), (0, 2), (1, 1))
    ]
    assert (masks[0] == 0).float().mean().item() == pytest.approx(0.3, abs=0.01)
    assert masks[0].mean().item() == pytest.approx(1, abs=0.02)
    correlations = torch.stack([*masks, masks[0].roll(1, 0), masks[0].roll(1, 1)]).flatten(1).corrcoef()
    assert correlations.triu(1).abs().max() < 0.03


def test_embedding_gradient_equals_index_add():
    table, rows = (each.detach() for each in make_inputs((7, 300), (50, 300)))
    ids = torch.tensor([3] * 40 + [0, 6, 6, 1, 0, 3, 3, 6, 1, 4], dtype=torch.int32, device=DEVICE)
    torch.testing.assert_close(vocabulary.add_rows(table.clone(), ids, rows), table.index_add(0, ids, rows))


def test_layer_drop_selects_on_the_device():
    kernels, ones = TritonKernels(torch.float32, DEVICE), torch.ones(2, device=DEVICE)
    torch.manual_seed(0)
    with ForbidHostReads():
        results = [kernels.drop_layer(lambda *_: (2 * ones, 3 * ones), (ones, None), 0.25) for _ in range(400)]
    outcomes = [(residual[0].item(), branch[0].item()) for residual, branch in results]
    assert set(outcomes) == {(1, 0), (2, 3)}
    assert outcomes.count((1, 0)) / 400 == pytest.approx(0.25, abs=0.07)


@given(st.lists(st.integers(1, 300), min_size=1, max_size=40))
def test_varlen_shapes_depend_only_on_the_bucket(lengths):
    side = pack_varlen([np.arange(length) + 1 for length in lengths])
    count, size = sum(lengths), get_bucket_size(sum(lengths) + 1)
    assert [len(side[name]) for name in ("ids", "positions", "sentences", "offsets")] == [size] * 3 + [size + 32]
    assert count < size <= max(count + 256, 1.126 * count)
    row_lengths = np.diff(side["offsets"])[side["sentences"]]
    assert row_lengths.tolist() == np.repeat(lengths, lengths).tolist() + [0] * (size - count)
    assert (side["positions"][:count] + 1 == side["ids"][:count]).all()
