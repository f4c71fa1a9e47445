__lazy_modules__ = ["dragoman.training_func.models.packed.cuda.kernels"]

import copy

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dragoman.pre_processor.model_files import find_model
from dragoman.training_func.models.loading import load_model
from dragoman.training_func.models.lora import add_adapters
from dragoman.training_func.models.loss import PlainLoss, send_batch
from dragoman.training_func.models.packed import buffers, kernels, products, sparse_relu, vocabulary_layers
from dragoman.training_func.models.packed.cuda.kernels import TritonKernels
from dragoman.training_func.models.packed.grid import Grid
from dragoman.training_func.models.packed.kernels import CpuKernels, Kernels
from dragoman.training_func.models.packed.packed_loss import PackedLoss
from dragoman.training_func.models.packed.packing import pack_side
from dragoman.utils.config.schema import Config
from tests.support.tiny_models import (
    DECODERS,
    ENGLISH,
    FAMILIES,
    GERMAN,
    VARIANTS,
    get_tiny_model_directory,
    load_tiny_tokenizer,
)

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
ALL_FAMILIES = sorted({*FAMILIES, *VARIANTS, *DECODERS})


def load_model_and_pairs(family, dropout=0.0):
    pair_tokenizer = load_tiny_tokenizer(family)
    model = load_model(find_model(str(get_tiny_model_directory(family))), pair_tokenizer, dropout=dropout).to(DEVICE)
    torch.manual_seed(0)
    with torch.no_grad():  # Fresh norms and biases are all ones and zeros, which would hide a mix-up.
        for name, value in model.state_dict().items():
            if value.ndim == 1 or "final_logits_bias" in name:
                value += torch.randn_like(value) * 0.1
    sides = pair_tokenizer.encode_sources(ENGLISH[:7]), pair_tokenizer.encode_targets(GERMAN[:7])
    return model, [[np.array(ids) for ids in side] for side in sides]


def create_device_kernels(dtype=torch.float32):
    return CpuKernels(dtype, seed=0) if DEVICE.type == "cpu" else TritonKernels(dtype, DEVICE)


def compute_loss_and_gradients(loss, pairs, training=False, autocast=False):
    loss.train(training).zero_grad()
    with torch.autocast(DEVICE.type, torch.bfloat16, enabled=autocast):
        objective, plain = loss(loss.build_device_batch(*pairs, DEVICE), 0.01)
    objective.backward()
    named = loss.model.named_parameters()
    return objective.item(), plain.item(), {name: each.grad.clone() for name, each in named if each.grad is not None}


def assert_same_gradients(actual, expected, tolerance=2e-4):
    assert actual[:2] == pytest.approx(expected[:2], rel=1e-5)
    assert actual[2].keys() == expected[2].keys()
    # A key's bias has no true gradient, only rounding noise.
    floor = 1e-6 * max(gradient.norm() for gradient in expected[2].values())
    for name, gradient in expected[2].items():
        assert (actual[2][name] - gradient).norm() <= tolerance * gradient.norm() + floor, name


@pytest.mark.parametrize("family", ALL_FAMILIES)
@pytest.mark.parametrize(
    "make_kernels", [create_device_kernels, lambda: Kernels(torch.float32)], ids=["device", "torch"]
)
def test_packed_loss_and_gradients_match_plain(family, make_kernels):
    model, pairs = load_model_and_pairs(family)
    expected = compute_loss_and_gradients(PlainLoss(model), pairs)
    assert_same_gradients(compute_loss_and_gradients(PackedLoss(model, make_kernels()), pairs), expected)


@pytest.mark.parametrize("family", ALL_FAMILIES)
def test_bf16_error_is_within_autocast_error(family):
    model, pairs = load_model_and_pairs(family)
    exact = compute_loss_and_gradients(PlainLoss(model), pairs)

    def compute_error(result):
        return torch.cat([(result[2][name] - gradient).flatten() for name, gradient in exact[2].items()]).norm()

    fast = compute_loss_and_gradients(PackedLoss(model, create_device_kernels(torch.bfloat16)), pairs)
    assert fast[0] == pytest.approx(exact[0], rel=5e-3)
    assert compute_error(fast) < 2 * compute_error(compute_loss_and_gradients(PlainLoss(model), pairs, autocast=True))


@pytest.mark.parametrize("family", ["t5", "flan-t5", "marian", "gpt2"])
def test_chunked_label_smoothing_matches_plain(family, monkeypatch):
    for name in "_CPU_CHUNK_LOGITS", "_GPU_CHUNK_LOGITS", "_MIN_CHUNK_ROWS", "_CPU_SLICE_TOKENS":
        monkeypatch.setattr(vocabulary_layers, name, 40)
    monkeypatch.setattr(buffers, "_MIN_POOLED_BYTES", 1)
    monkeypatch.setattr(products, "_MIN_ONEDNN_PRODUCT", 1)
    model, pairs = load_model_and_pairs(family)
    expected = compute_loss_and_gradients(PlainLoss(model, smoothing=0.1), pairs, training=True)
    assert expected[0] != pytest.approx(0.01 * expected[1], rel=1e-4)
    for _ in range(2):
        assert_same_gradients(
            compute_loss_and_gradients(PackedLoss(model, create_device_kernels(), 0.1), pairs, training=True), expected
        )


@pytest.mark.parametrize("frozen", ["shared", "encoder", "k_proj", "layer_norm"])
def test_frozen_parameters_get_no_gradient(frozen):
    model, pairs = load_model_and_pairs("bart")
    for name, parameter in model.named_parameters():
        parameter.requires_grad_(frozen not in name)
    expected = compute_loss_and_gradients(PlainLoss(model), pairs)
    assert_same_gradients(compute_loss_and_gradients(PackedLoss(model, create_device_kernels()), pairs), expected)


@pytest.mark.parametrize(
    ("family", "targets"), [("flan-t5", ()), ("bart", ("q_proj", "v_proj")), ("gpt2", ()), ("qwen3", ("k_proj", "mlp"))]
)
def test_lora_gradients_match_peft(family, targets):
    model, pairs = load_model_and_pairs(family)
    add_adapters(Config(lora=True, lora_rank=4, lora_targets=targets), model, trainable_parameters=[])
    for name, parameter in model.named_parameters():
        assert parameter.requires_grad == ("lora_" in name)
        if "lora_B" in name:
            parameter.detach().normal_(std=0.02)
    expected = compute_loss_and_gradients(PlainLoss(model), pairs)
    assert_same_gradients(compute_loss_and_gradients(PackedLoss(model, create_device_kernels()), pairs), expected)


@pytest.fixture
def sparse_kernel_calls(monkeypatch):
    """Forces the sparse kernel on every ReLU layer, and records its calls."""
    if DEVICE.type != "cpu":
        pytest.skip("the sparse kernel is CPU-only")
    calls = []
    monkeypatch.setattr(kernels, "should_use_sparse_kernel", lambda *_: True)
    monkeypatch.setattr(
        kernels, "SparsityPattern", lambda *details: calls.append(details) or sparse_relu.SparsityPattern(*details)
    )
    monkeypatch.setattr(sparse_relu, "_MAX_ACTIVE_FRACTION", 1.0)
    return calls


@pytest.mark.parametrize(
    ("family", "frozen", "checkpointing"),
    [
        ("t5", "none", False),
        ("t5", "none", True),
        ("t5", ".wi.", False),
        ("nllb", "none", False),
        ("nllb", ".fc2.", False),
    ],
)
def test_sparse_relu_matches_plain(sparse_kernel_calls, family, frozen, checkpointing):
    model, pairs = load_model_and_pairs(family)
    for name, parameter in model.named_parameters():
        parameter.requires_grad_(frozen not in name)
    fast = PackedLoss(model, create_device_kernels(), checkpointing=checkpointing)
    assert_same_gradients(
        compute_loss_and_gradients(fast, pairs, training=checkpointing),
        compute_loss_and_gradients(PlainLoss(model), pairs),
    )
    assert sparse_kernel_calls


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 2e-4), (torch.bfloat16, 0.1)])
def test_sparse_relu_matches_dense_with_dropout(sparse_kernel_calls, monkeypatch, dtype, tolerance):
    model, pairs = load_model_and_pairs("t5", dropout=0.3)
    results = []
    for fraction in 0.08, 1.0:
        assert not sparse_kernel_calls
        monkeypatch.setattr(sparse_relu, "_MAX_ACTIVE_FRACTION", fraction)
        torch.manual_seed(1)
        gradients = compute_loss_and_gradients(PackedLoss(model, create_device_kernels(dtype)), pairs, training=True)[2]
        results.append(torch.cat([gradient.flatten() for gradient in gradients.values()]))
    assert sparse_kernel_calls and (results[1] - results[0]).norm() < tolerance * results[0].norm()


@given(st.integers(1, 3), st.integers(1, 300), st.floats(0, 0.05), st.sampled_from([torch.float32, torch.bfloat16]))
def test_sparse_products_match_dense_at_any_sparsity(group_count, units, fraction, dtype):
    torch.manual_seed(0)
    count = 4 * group_count * units
    is_active = (torch.randperm(count) < int(fraction * count)).view(-1, units)
    inner = torch.where(is_active, torch.randint(1, 4, is_active.shape), -torch.randint(2, is_active.shape).float()).to(
        dtype
    )
    pattern = sparse_relu.SparsityPattern(sparse_relu.find_active_indices(inner), *inner.shape)
    for sparse, dense in (pattern.multiply, inner.relu()), (pattern.multiply_transposed, inner.relu().t()):
        other = torch.randint(-2, 3, (dense.shape[1], 5)).to(dtype)
        assert torch.equal(sparse(pattern.gather_values(inner), other), dense @ other)


@pytest.fixture(scope="module")
def t5():
    return load_model_and_pairs("t5")[0]


@given(lengths=st.lists(st.tuples(st.integers(1, 17), st.integers(1, 17)), min_size=1, max_size=5))
def test_packed_loss_matches_plain_for_any_lengths(t5, lengths):
    random = np.random.default_rng(0)
    pairs = [[random.integers(3, 50, length) for length in side] for side in zip(*lengths, strict=True)]
    expected = compute_loss_and_gradients(PlainLoss(t5), pairs)
    assert_same_gradients(
        compute_loss_and_gradients(PackedLoss(t5, create_device_kernels()), pairs), expected, tolerance=2e-3
    )


@given(st.lists(st.integers(1, 20), min_size=1, max_size=6))
def test_join_heads_inverts_split_heads(lengths):
    side = send_batch(pack_side([np.ones(each) for each in lengths]), torch.device("cpu"))
    grid, rows = Grid(side, heads=2), torch.randn(len(side["ids"]), 3 * 8)
    joined = torch.cat([grid.join_heads(heads) for heads in grid.split_heads(rows, 3)], dim=1)
    assert torch.equal(joined[: sum(lengths)], rows[: sum(lengths)])
    assert (~grid.get_padding_mask()).sum(1).tolist() == lengths


@pytest.mark.parametrize("family", ["t5", "flan-t5", "bart", "nllb", "gpt2"])
def test_dropout_effect_matches_plain(family):
    model, pairs = load_model_and_pairs(family, dropout=0.0)
    optimizer = torch.optim.Adam(model.parameters(), 1e-2)
    for _ in range(25):  # An untrained model is as bad with dropout as without.
        compute_loss_and_gradients(PackedLoss(model, create_device_kernels()), pairs)
        optimizer.step()
    noisy = load_model_and_pairs(family, dropout=0.2)[0]
    noisy.load_state_dict(model.state_dict())

    @torch.no_grad()
    def compute_mean_loss(loss, training, sample_count):
        batch = loss.train(training).build_device_batch(*pairs, DEVICE)
        return np.mean([loss(batch, 1.0)[1].item() for _ in range(sample_count)])

    clean = compute_mean_loss(PlainLoss(noisy), False, 1)
    plain, fast = (
        compute_mean_loss(loss, True, 40) for loss in (PlainLoss(noisy), PackedLoss(noisy, create_device_kernels()))
    )
    assert fast - clean == pytest.approx(plain - clean, rel=0.12)


@pytest.mark.parametrize("family", ["t5", "marian", "llama"])
def test_token_dropout_zeroes_whole_embeddings(family):
    model, pairs = load_model_and_pairs(family)
    losses = PlainLoss(model, token_dropout=1.0), PackedLoss(model, create_device_kernels(), token_dropout=1.0)
    whole = compute_loss_and_gradients(PlainLoss(model), pairs)[0]
    plain, fast = (compute_loss_and_gradients(loss, pairs, training=True)[0] for loss in losses)
    assert fast == pytest.approx(plain, rel=1e-5)
    assert fast != pytest.approx(whole, rel=1e-4)
    for loss in losses:
        assert compute_loss_and_gradients(loss, pairs)[0] == pytest.approx(whole, rel=1e-5)
        loss.train().scale_dropout(0.25)
        kept = loss.drop_tokens(torch.ones(4000, 3, device=DEVICE))
        assert (kept == kept[:, :1]).all()
        assert kept.mean().item() == pytest.approx(0.75, abs=0.03)


def test_dropout_mask_has_rate_and_unit_mean():
    dropped = CpuKernels(torch.float32, seed=0).drop(torch.ones(500, 400), 0.3)
    assert (dropped == 0).float().mean() == pytest.approx(0.3, abs=0.005)
    assert dropped.mean() == pytest.approx(1, abs=0.01)


def test_dropout_mask_depends_only_on_seed():
    fresh, used = CpuKernels(torch.float32, seed=0), CpuKernels(torch.float32, seed=0)
    used.drop(torch.ones(2**21), 0.1)
    masks = []
    for each, seed in (fresh, 1), (used, 1), (used, 2):
        torch.manual_seed(seed)
        masks.append(each.drop(torch.ones(1000), 0.1))
    assert torch.equal(masks[0], masks[1])
    assert not torch.equal(masks[1], masks[2])


def test_checkpointing_repeats_the_same_dropout():
    model, pairs = load_model_and_pairs("t5", dropout=0.2)
    results = []
    for checkpointing in False, True:
        torch.manual_seed(0)
        loss = PackedLoss(copy.deepcopy(model), create_device_kernels(), checkpointing=checkpointing)
        results.append(compute_loss_and_gradients(loss, pairs, training=True))
    assert_same_gradients(*results)


def test_buffer_is_reused_after_last_reference():
    def allocate():
        return buffers.allocate_pooled((2048, 2048), torch.float32, torch.device("cpu"))

    buffers.release_buffers()
    view = allocate()[0]
    address = view.data_ptr()
    second = allocate()
    assert second.data_ptr() != address
    del view
    assert allocate().data_ptr() == address


@pytest.mark.parametrize(("chunk_rows", "tail", "common_part"), [(40, 2.5, 0), (512, 2.5, 0), (512, 1.6, 5)])
def test_vocabulary_pruning_error_is_below_bf16_error(monkeypatch, chunk_rows, tail, common_part):
    monkeypatch.setattr(vocabulary_layers, "_CPU_CHUNK_LOGITS", 1)
    monkeypatch.setattr(vocabulary_layers, "_MIN_CHUNK_ROWS", chunk_rows)
    torch.manual_seed(0)
    hidden, weight = torch.randn(96, 32), torch.randn(20_000, 32) * 0.3
    hidden[:, 0] = 0
    weight[:, 0] += common_part  # GPT-2's rows share a large part, which the logits do not show.
    # A few likely tokens and a long tail, as in a trained model. One label lies in the tail.
    bias = -tail * torch.randperm(20_000).add(1).log()
    labels = torch.multinomial(bias.softmax(0), 96, replacement=True)
    labels[0], labels[90:] = bias.argmin(), -100

    def compute_gradients(dtype):
        inputs = hidden.clone().requires_grad_(), weight.clone().requires_grad_()
        vocabulary_layers.compute_head_loss(inputs[0].to(dtype), inputs[1], bias, labels, 0.0, 1.0)[0].backward()
        return [each.grad for each in inputs]

    exact, filtered = compute_gradients(torch.float32), compute_gradients(torch.bfloat16)
    monkeypatch.setattr(vocabulary_layers, "_MAX_KEPT_FRACTION", 0)
    whole = compute_gradients(torch.bfloat16)
    assert (filtered[1].norm(dim=1) == 0).sum() > 10_000
    for one, other, true in zip(filtered, whole, exact, strict=True):
        if not common_part:  # With one, centring also removes some of the unfiltered gradient's own rounding.
            assert (one - other).norm() < (other - true).norm() / 2
        assert (one - true).norm() < 1.2 * (other - true).norm()
