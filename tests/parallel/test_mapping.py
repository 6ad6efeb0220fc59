"""Lazy batching."""

from itertools import count

from skfuse._parallel.mapping import iter_batches


def test_batches_are_lists_and_the_last_is_shorter():
    assert list(iter_batches(range(5), 2)) == [[0, 1], [2, 3], [4]]


def test_batching_consumes_only_the_requested_items():
    items = count()
    assert next(iter_batches(items, 3)) == [0, 1, 2]
    assert next(items) == 3
