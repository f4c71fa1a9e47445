from types import SimpleNamespace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from dragoman.pre_processor.batching import UpdateLoader

lengths = st.lists(st.tuples(st.integers(1, 256), st.integers(1, 256)), min_size=1, max_size=80)
sizes = st.tuples(st.integers(1, 20), st.none()) | st.tuples(st.none(), st.integers(1, 3000))


def make_loader(pairs, batch_size=None, batch_tokens=None, accumulation_steps=1, seed=0):
    source, target = np.array(pairs, dtype=np.int32).T
    corpus = SimpleNamespace(source_lengths=source, target_lengths=target)
    return UpdateLoader(corpus, batch_size, batch_tokens, accumulation_steps, seed)


def list_batches(loader, epoch, start=0):
    return [batch.tolist() for update in loader.iter_updates(epoch, start) for batch in update.batches]


def make_random_lengths():
    return np.random.default_rng(0).integers(5, 100, (2000, 2))


@given(lengths, sizes, st.integers(1, 4), st.integers(0, 3))
def test_epoch_contains_each_pair_once(pairs, size, accumulation_steps, epoch):
    loader = make_loader(pairs, *size, accumulation_steps)
    updates, batches = list(loader.iter_updates(epoch)), list_batches(loader, epoch)
    assert len(updates) == len(loader)
    assert all(batches)
    assert sorted(row for batch in batches for row in batch) == list(range(len(pairs)))
    assert sum(update.tokens for update in updates) == np.sum(pairs)
    assert sum(update.target_tokens for update in updates) == sum(target for _, target in pairs)


@given(lengths, sizes)
def test_batch_size_limits(pairs, size):
    batch_size, batch_tokens = size
    for batch in list_batches(make_loader(pairs, *size), 0):
        if batch_size:
            assert len(batch) <= batch_size
        else:
            assert np.array(pairs)[batch].sum() <= batch_tokens + max(map(sum, pairs))


@given(lengths, sizes, st.integers(1, 3), st.integers(0, 80))
def test_loader_resumes_mid_epoch(pairs, size, accumulation_steps, start):
    all_batches = list_batches(make_loader(pairs, *size, accumulation_steps), 2)
    assert (
        list_batches(make_loader(pairs, *size, accumulation_steps), 2, start)
        == all_batches[start * accumulation_steps :]
    )


@given(lengths, sizes, st.integers(1, 600), st.integers(1, 4))
def test_ranks_partition_update_into_equal_microbatch_counts(pairs, size, max_tokens, process_count):
    loader = make_loader(pairs, *size, accumulation_steps=2)
    update = next(loader.iter_updates(0))
    shards = [loader.split_microbatches(update, max_tokens, rank, process_count) for rank in range(process_count)]
    assert len({len(microbatches) for microbatches in shards}) == 1
    assert sorted(row for microbatches in shards for microbatch in microbatches for row in microbatch) == sorted(
        np.concatenate(update.batches)
    )


def test_batches_differ_by_epoch_and_seed():
    loader = make_loader(make_random_lengths(), 32)
    epochs = [
        list_batches(loader, 0),
        list_batches(loader, 1),
        list_batches(make_loader(make_random_lengths(), 32, seed=1), 0),
    ]
    assert len({frozenset(batch) for batches in epochs for batch in batches}) == 3 * len(loader)


def test_batches_are_length_bucketed_and_shuffled():
    loader = make_loader(make_random_lengths(), batch_tokens=2000)
    batches = [loader.lengths[batch] for batch in list_batches(loader, 0)]
    assert sum(batch.max() * len(batch) for batch in batches) < 1.15 * loader.lengths.sum()
    assert abs(np.corrcoef(range(len(batches)), [batch.mean() for batch in batches])[0, 1]) < 0.3
