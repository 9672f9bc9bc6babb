"""INT8 weight rounding and activation range calibration."""

import numpy as np
import pytest

from export.int8 import round_with_error_compensation
from export.int8_calibration import compute_histogram, find_best_range


def test_rounding_errors_cancel_within_a_kernel():
    weights = np.random.default_rng(0).normal(0, 10, (8, 3, 7, 7))

    errors = round_with_error_compensation(weights, 63) - weights

    assert np.abs(errors).max() < 1
    assert np.abs(errors.sum(axis=(2, 3))).max() <= 0.5
    assert errors.std() < 1.05 * (weights.round() - weights).std()


@pytest.fixture
def uniform_activations():
    return np.random.default_rng(0).uniform(-2, 2, 3_000_000)


def test_range_covers_a_uniform_distribution(uniform_activations):
    assert find_best_range(compute_histogram(uniform_activations)) == pytest.approx(2, abs=0.05)


def test_range_clips_a_single_outlier(uniform_activations):
    uniform_activations[0] = 8
    assert find_best_range(compute_histogram(uniform_activations)) < 4
