import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge.selection.coverage import MIN_AREA_M2, CoveragePlanner


@st.composite
def visibilities(draw):
    """(cameras, cells) bool. The tests give each cell 1 m2, so every cell creates a constraint."""
    rng = np.random.default_rng(draw(st.integers(0, 10_000)))
    shape = (draw(st.integers(2, 8)), draw(st.integers(1, 25)))
    return rng.random(shape) < draw(st.floats(0.1, 0.7))


def find_min_cover_size(visibility):
    camera_count = len(visibility)
    subsets = (
        subset for size in range(camera_count + 1) for subset in itertools.combinations(range(camera_count), size)
    )
    visible_cells = visibility.any(axis=0)
    return next(
        len(subset) for subset in subsets if np.array_equal(visibility[list(subset)].any(axis=0), visible_cells)
    )


def simulate_selection(planner, available_mask, max_views, tick_s, get_scores, tick_count=80):
    """Return (ticks, cameras) bool: the cameras used by a policy that takes the allowed one with the highest score."""
    idle_s = np.full(len(available_mask), tick_s)
    used_masks = []
    for _ in range(tick_count):
        for view_index in range(min(max_views, available_mask.sum())):
            allowed_mask = planner.compute_allowed_mask(available_mask, idle_s, max_views - view_index, tick_s)
            idle_s[np.where(allowed_mask & (idle_s > 0), get_scores(), -np.inf).argmax()] = 0
        used_masks.append(idle_s == 0)
        idle_s += tick_s
    return np.array(used_masks)


def compute_longest_gap_ticks(observed):
    """Return the longest interval between observations of any cell of (ticks, cells) `observed`."""
    return max((np.diff(np.flatnonzero([True, *cell, True])).max() for cell in observed.T), default=0)


@given(visibilities(), st.integers(1, 3), st.sampled_from([0.04, 0.1, 0.3, 0.5]), st.booleans(), st.integers(0, 1))
def test_any_policy_covers_the_floor_within_the_shortest_feasible_period(
    visibility, max_views, tick_s, has_constant_scores, unavailable_count
):
    camera_count = len(visibility)
    available_mask = np.arange(camera_count) >= unavailable_count
    planner = CoveragePlanner(visibility, 1, max_views, target_period_s=1)
    period_s = planner.compute_period_s(available_mask, tick_s)
    assert period_s == max(1, math.ceil(find_min_cover_size(visibility[available_mask]) / max_views) * tick_s)

    rng = np.random.default_rng(0)

    def get_scores():
        return np.arange(camera_count) if has_constant_scores else rng.random(camera_count)

    used = simulate_selection(planner, available_mask, max_views, tick_s, get_scores)
    assert not used[:, ~available_mask].any()
    visible_cells = visibility[available_mask].any(axis=0)
    assert compute_longest_gap_ticks((used @ visibility)[:, visible_cells]) * tick_s <= period_s + 1e-9


@given(visibilities(), st.integers(1, 4), st.integers(1, 3))
def test_priority_cells_are_observed_on_every_tick_if_a_spare_view_remains(visibility, max_views, priority_count):
    camera_count, cell_count = visibility.shape
    available_mask = np.ones(camera_count, bool)
    priority_cells = np.arange(cell_count) < priority_count
    visible_cells = visibility.any(axis=0)
    planner = CoveragePlanner(visibility, 1, max_views, 1, priority_cells)
    priority_view_count = planner.count_priority_views(available_mask)
    assert priority_view_count == find_min_cover_size(visibility[:, priority_cells])

    rng = np.random.default_rng(0)
    used = simulate_selection(planner, available_mask, max_views, 0.2, lambda: rng.random(camera_count), 40)
    observed = used @ visibility
    if max_views > priority_view_count:
        assert observed[:, priority_cells & visible_cells].all()
    period_s = planner.compute_period_s(available_mask, 0.2)
    assert compute_longest_gap_ticks(observed[:, visible_cells]) * 0.2 <= period_s + 1e-9


def test_constraint_overrides_the_policy_only_when_necessary():
    planner = CoveragePlanner(np.eye(3, dtype=bool), 1, 1, 1)
    used = simulate_selection(planner, np.ones(3, bool), 1, 0.1, lambda: np.array([1, 0, 0]), 100)
    assert used.sum(axis=0).tolist() == [80, 10, 10]


@pytest.mark.parametrize(("exclusive_area_m2", "is_used"), [(0.9 * MIN_AREA_M2, False), (1.1 * MIN_AREA_M2, True)])
def test_area_below_the_minimum_creates_no_constraint(exclusive_area_m2, is_used):
    visibility = np.array([[True] * 20 + [False], [False] * 20 + [True]])
    planner = CoveragePlanner(visibility, exclusive_area_m2, 1, 1)
    used = simulate_selection(planner, np.ones(2, bool), 1, 0.1, lambda: np.array([1, 0]))
    assert used[:, 1].any() == is_used


@pytest.mark.parametrize(("camera_mask", "expected"), [([0, 0], 0), ([1, 0], 0.5), ([1, 1], 0.75)])
def test_covered_fraction_excludes_cells_that_no_camera_sees(camera_mask, expected):
    planner = CoveragePlanner(np.array([[1, 1, 0, 0], [0, 1, 1, 0]], bool), 1, 1, 1)
    assert planner.compute_covered_fraction(np.array(camera_mask, bool)) == expected


def test_64_cameras_keep_the_target_period():
    cells = np.indices((150, 150)).reshape(2, -1).T
    camera_positions = np.random.default_rng(0).uniform(0, 150, (64, 1, 2))
    planner = CoveragePlanner(np.linalg.norm(cells - camera_positions, axis=-1) < 30, 0.0225, 4, 1)
    available_mask = np.ones(64, bool)
    assert planner.compute_period_s(available_mask, 0.1) == 1
    used = simulate_selection(planner, available_mask, 4, 0.1, lambda: np.arange(64), 20)
    covered_fraction = planner.compute_covered_fraction(used[-10:].any(axis=0))
    assert covered_fraction > planner.compute_covered_fraction(available_mask) - 0.01
