import itertools
import math
from collections import Counter

import numpy as np
import pytest

from merlin_lite.backends.host.permute import permute
from merlin_lite.plan.keys import derive_key, random_words
from tests import reference


def windows(size, count=1, key=7):
    slots = np.empty(size * count, np.int64)
    permute(slots, 0, size * count, size, 0, np.uint64(key))
    return slots.reshape(count, size) % size


def assert_uniform(counts, cells):
    """Chi-squared, within five standard deviations on either side."""
    counts = np.pad(np.array(counts), (0, cells - len(counts)))
    statistic = ((counts - counts.mean()) ** 2 / counts.mean()).sum()
    assert abs(statistic - (cells - 1)) < 5 * math.sqrt(2 * (cells - 1))


@pytest.mark.parametrize("size", [1, 2, 3, 255, 256, 257, 1023, 1025, 2**16 + 1, 2**19, 2**19 + 1])
def test_it_is_a_bijection(size):
    assert np.array_equal(np.sort(windows(size)[0]), np.arange(size))


def test_it_follows_its_definition_beyond_32_bits():
    size, first, key = 2**37 + 5, 2**36, 2**64 - 3
    slots = np.empty(50, np.int64)
    permute(slots, first, size, size, 11, np.uint64(key))
    window_key = reference.mix64(key + 11 * reference.GOLDEN)
    assert slots.tolist() == [reference.permute(first + i, size, window_key) for i in range(50)]


@pytest.mark.parametrize("size", [3, 4, 5])
def test_all_orders_of_a_small_window_are_equally_likely(size):
    orders = Counter(map(tuple, windows(size, 24_000).tolist()))
    assert_uniform(list(orders.values()), math.factorial(size))


@pytest.mark.parametrize("size", [129, 256, 257])
@pytest.mark.parametrize("apart", [1, 16])
def test_two_rows_land_independently(size, apart):
    slots = windows(size, 8_000)
    assert_uniform(np.bincount(slots[:, 0]), size)
    assert_uniform(np.bincount(((slots[:, apart] - slots[:, 0]) % size) - 1), size - 1)


def test_a_large_window_leaves_no_trace_of_the_old_order():
    slots = windows(2**19 + 1)[0]
    coarse = slots * 32 // len(slots)
    assert_uniform(np.bincount(coarse[:-1:2] * 32 + coarse[1::2]), 1024)
    assert abs(np.corrcoef(slots, np.arange(len(slots)))[0, 1]) < 0.01


def test_all_orders_of_runs_are_equally_likely():
    words = (random_words(derive_key("runs", 0, n), np.arange(4)) for n in range(4_800))
    orders = Counter(tuple(own.argsort()) for own in words)
    assert_uniform(list(orders.values()), 24)


def test_neighbouring_seeds_and_epochs_share_no_keys():
    keys = {derive_key("rows", *pair) for pair in itertools.product(range(30), repeat=2)}
    assert len(keys) == 900
