"""Deterministic sampling at even intervals, because adjacent sentences share a topic."""


def sample_even_indices(size: int, max_count: int) -> list[int]:
    count = min(size, max_count)
    return [index * size // count for index in range(count)]
