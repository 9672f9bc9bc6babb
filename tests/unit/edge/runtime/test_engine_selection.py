import itertools

import numpy as np
import pytest

from edge.inference.model_directory import ModelDirectory
from edge.runtime.engine_selection import count_mismatches, measure_min_durations
from testing.golden import RELEASED_DIRECTORY


def test_timing_excludes_warm_up_and_preemption():
    elapsed_s = []

    def create_function(durations_s):
        durations_s = iter(durations_s)
        return lambda: elapsed_s.append(next(durations_s))

    preempted = create_function(itertools.cycle([3.0, 0.5, 0.5, 0.5, 0.01]))
    steady = create_function(itertools.repeat(0.02))
    assert measure_min_durations([preempted, steady], lambda: sum(elapsed_s)) == pytest.approx([0.01, 0.02])


@pytest.mark.parametrize(
    ("actual_scores", "expected_mismatch_count"),
    [
        pytest.param({(8, 8): 0.7, (12, 12): 1.0}, 0, id="other scores"),
        pytest.param({(8, 8): 0.9, (12, 12): 0.5}, 1, id="missed"),
        pytest.param({(8, 8): 0.9, (12, 12): 0.9, (8, 12): 0.9}, 1, id="additional"),
        pytest.param({(8, 8): 0.9, (12, 14): 0.9}, 2, id="displaced"),
        pytest.param({}, 2, id="none"),
    ],
)
def test_detections_are_compared_at_the_threshold(actual_scores, expected_mismatch_count):
    model = ModelDirectory.open(RELEASED_DIRECTORY / "detection_model")

    def create_maps(scores):
        maps = np.zeros((1, 3, *model.manifest.layout.grid.shape), np.float32)
        for (row, column), score in scores.items():
            maps[0, 0, row, column] = score
        return maps

    expected_maps = create_maps({(8, 8): 0.9, (12, 12): 0.9})
    assert count_mismatches(model, create_maps(actual_scores), expected_maps) == (expected_mismatch_count, 2)


def test_top_classes_are_compared():
    model = ModelDirectory.open(RELEASED_DIRECTORY / "classification_model")
    assert count_mismatches(model, np.array([[5, 0], [0, 1]]), np.array([[1, 0], [1, 0]])) == (1, 2)
