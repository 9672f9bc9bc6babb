"""The coverage policy, which is the fallback after a camera change, orders the cameras as round robin does."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge.selection.coverage import CoveragePlanner
from edge.selection.loop import find_masked_argmax
from edge.selection.policies import SelectionState, score_by_idle_rank, score_by_idle_time


@given(st.lists(st.sampled_from([0.04, 0.040001, 0.1, 2, math.inf]), min_size=1, max_size=8))
def test_idle_rank_has_the_order_of_round_robin_in_steps_of_at_least_one(idle_s):
    state = SelectionState(np.zeros(len(idle_s), bool), np.array(idle_s), max_views=1)
    ranks = score_by_idle_rank(state)
    idle_times_s = score_by_idle_time(state)
    candidate_mask = np.ones(len(idle_s), bool)
    while candidate_mask.any():
        expected_index = find_masked_argmax(idle_times_s, candidate_mask)
        candidate_mask[expected_index] = False
        assert (ranks[expected_index] >= ranks[candidate_mask] + 1).all()


@pytest.mark.parametrize(("max_views", "expected"), [(1, [True, True, True]), (2, [True, False, False])])
def test_line_has_priority_only_if_a_view_remains_for_the_floor(max_views, expected):
    visibility = np.array([[True, True], [False, True], [False, True]])
    planner = CoveragePlanner(visibility, 1, max_views, 1, np.array([True, False]), requires_spare_view=True)
    allowed_mask = planner.compute_allowed_mask(np.ones(3, bool), np.full(3, 0.1), max_views, tick_s=0.1)
    assert allowed_mask.tolist() == expected
