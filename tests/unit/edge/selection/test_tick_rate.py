import numpy as np
import pytest

from edge.selection.tick_rate import TickRateEstimator


def test_estimate_ignores_one_stall_but_follows_slow_ticks():
    estimator = TickRateEstimator(camera_count=1, expected_tick_s=0.1)
    estimates_s = []
    for timestamp_s in (0, 0.1, 1.4, 1.5, 3.5, 5.5):
        estimator.update(timestamp_s, np.ones(1, bool))
        estimates_s.append(estimator.tick_s)
    assert estimates_s == pytest.approx([0.1, 0.1, 0.1, 0.1, 1.3, 2])
    assert estimator.start_timestamp_s == 0
