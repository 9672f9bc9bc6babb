import numpy as np
import pytest

from trainer.selection.subset_search import find_best_subset, find_best_subsets

# Camera 3 is the best alone, but the best pair does not contain it.
COSTS = {(3,): 5, (0, 1): 1, (2, 3): 3}
SEARCH_CASES = [pytest.param(6, (0, 1), id="exhaustive"), pytest.param(5, (2, 3), id="greedy")]


def get_cost(subset):
    return COSTS.get(tuple(sorted(subset)), 10)


@pytest.mark.parametrize(("max_exhaustive_count", "expected_pair"), SEARCH_CASES)
def test_search_for_one_size(max_exhaustive_count, expected_pair):
    assert set(find_best_subset(range(4), 2, get_cost, max_exhaustive_count)) == set(expected_pair)


@pytest.mark.parametrize(("max_exhaustive_count", "expected_pair"), SEARCH_CASES)
def test_search_for_every_size(max_exhaustive_count, expected_pair):
    fold_losses = [lambda subsets: np.array([get_cost(subset) for subset in subsets])] * 4
    subsets = find_best_subsets(4, fold_losses, max_exhaustive_count)
    assert subsets[:2] == [(3,), expected_pair]
    assert subsets[3] == (0, 1, 2, 3)
