import itertools
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edge.config.rig import DetectionRig
from edge.geometry.floor_grid import FloorGrid
from edge.tracking.counter import UNKNOWN_OCCUPANCY, PeopleCounter
from testing.rigs import create_calibration, create_detection_rig

RIG_OVERRIDES = {
    "mqtt": {},
    "zones": [{"name": "till", "polygon": [[3, 0], [5, 0], [5, 2], [3, 2]]}],
    "lines": [{"name": "door", "start": [2, 3], "end": [2, 1]}],
}
ALL_CAMERAS = ["C1", "C2", "C3"]
NO_POSITIONS = np.zeros((0, 2))


def create_counter(**overrides):
    rig = DetectionRig.model_validate(create_detection_rig() | RIG_OVERRIDES | overrides)
    return PeopleCounter(rig.regions, FloorGrid(floor=rig.floor, cell_m=0.15, margin=3), rig.floor, rig.calibrations)


def create_trajectory(*waypoints, rate_hz=10):
    """Return (ticks, 2) positions at 1 m/s, ending with a second at the last waypoint."""
    segments = [
        np.linspace(start, end, round(math.dist(start, end) * rate_hz), endpoint=False)
        for start, end in itertools.pairwise(waypoints)
    ]
    return np.concatenate([*segments, [waypoints[-1]] * rate_hz])


def run_counter(positions_by_tick, rate_hz=10, jitter_m=0.0, seed=0):
    counter = create_counter()
    rng = np.random.default_rng(seed)
    period_s = max(1, 1 / rate_hz)
    results = []
    for tick_index, positions in enumerate(positions_by_tick):
        positions = np.reshape(positions, (-1, 2))
        noisy_positions = positions + rng.uniform(-jitter_m, jitter_m, positions.shape)
        results.append(counter.update(tick_index / rate_hz, noisy_positions, ALL_CAMERAS, ALL_CAMERAS, period_s))
    return results


def get_directions(results):
    return [crossing.direction for result in results for crossing in result.crossings]


def get_transitions(results):
    return [transition for result in results for transition in result.zone_transitions]


@pytest.mark.parametrize("rate_hz", [2, 10, 25])
@pytest.mark.parametrize(
    ("waypoints", "expected"),
    [
        pytest.param([(1, 2), (3, 2.5)], ["in"], id="in"),
        pytest.param([(3, 2.5), (1, 2)], ["out"], id="out"),
        pytest.param([(0.5, 2), (3.5, 2.5), (0.5, 2)], ["in", "out"], id="round trip"),
        pytest.param([(1, 3.5), (3, 3.5)], [], id="beyond the endpoint"),
        pytest.param([(1, 2), (1.95, 2), (1.95, 3.8), (3, 3.8)], [], id="along the line and around the endpoint"),
        pytest.param([(1, 3.6), (3, 3.6), (3, 2.5), (1, 2.5)], ["out"], id="around the endpoint and back across"),
    ],
)
def test_crossing_directions(waypoints, expected, rate_hz):
    results = run_counter(create_trajectory(*waypoints, rate_hz=rate_hz), rate_hz, jitter_m=0.03)
    assert get_directions(results) == expected


@settings(max_examples=30)
@given(st.integers(0, 1000))
def test_jitter_on_a_line_or_zone_boundary_causes_no_event(seed):
    results = run_counter([[(2, 2), (3, 1)]] * 60, jitter_m=0.12, seed=seed)
    assert get_directions(results) == []
    assert get_transitions(results) == []


@settings(max_examples=30)
@given(st.lists(st.tuples(st.floats(0.3, 3.7), st.floats(1.6, 2.4)), max_size=4), st.sampled_from([0.8, 3.2]))
def test_directions_alternate_and_agree_with_the_final_side(waypoints, final_x):
    directions = get_directions(run_counter(create_trajectory((0.8, 2), *waypoints, (final_x, 2)), jitter_m=0.05))
    assert directions == (["in", "out"] * len(directions))[: len(directions)]
    assert len(directions) % 2 == (final_x > 2)


def test_zone_exit_reports_the_dwell_time():
    trajectory = [*create_trajectory((2, 0.5), (4, 0.5)), *[(4, 0.5)] * 30, *create_trajectory((4, 0.5), (4, 3))]
    results = run_counter(trajectory)
    entry_transition, exit_transition = get_transitions(results)
    assert entry_transition.dwell_s is None
    assert exit_transition.track_id == entry_transition.track_id
    assert not exit_transition.is_lost
    assert exit_transition.dwell_s == pytest.approx(6.5, abs=0.3)
    people_counts = (result.zones["till"].people_count for result in results)
    assert [count for count, _ in itertools.groupby(people_counts)] == [None, 0, 1, 0]


def test_deleted_track_exits_its_zone_and_unconfirmed_track_never_enters():
    results = run_counter([(4, 1)] * 20 + [[]] * 30 + [(4, 1)] * 2 + [[]] * 30)
    transitions = [(transition.is_lost, transition.dwell_s) for transition in get_transitions(results)]
    assert transitions == [(False, None), (True, pytest.approx(1.5))]
    assert {result.floor.people_count for result in results[29:]} == {0}


def test_passing_people_keep_their_ids_and_velocities():
    trajectories = [create_trajectory((0.5, 2), (4.5, 2)), create_trajectory((4.5, 2.3), (0.5, 2.3))]
    results = run_counter(np.stack(trajectories, axis=1), jitter_m=0.08)
    assert {tuple(result.track_ids) for result in results} == {(1, 2)}
    assert results[30].velocities == pytest.approx(np.array([(1, 0), (-1, 0)]), abs=0.25)


@pytest.mark.parametrize(("camera_id", "is_track_kept"), [("C1", True), ("C2", False)])
def test_track_is_deleted_only_if_its_position_is_in_view(camera_id, is_track_kept):
    cameras = create_detection_rig()["cameras"]
    cameras[0]["calibration"] = create_calibration((0, 2, 3), (0.3, 4, 0), focal_px=400)  # C1 does not see the zone
    counter = create_counter(cameras=cameras)
    positions = np.array([(4.0, 1)])
    for tick_index in range(10):
        counter.update(tick_index / 10, positions, ["C2"], ALL_CAMERAS)
    for tick_index in range(10, 50):
        result = counter.update(tick_index / 10, NO_POSITIONS, [camera_id], ALL_CAMERAS, period_s=5)
    assert result.zones["till"].people_count == int(is_track_kept)
    assert counter.update(5, positions, ["C2"], ALL_CAMERAS).track_ids.tolist() == [1 if is_track_kept else 2]
    assert counter.update(5.1, NO_POSITIONS, ["C1"], ["C1"]).zones["till"] == UNKNOWN_OCCUPANCY


@pytest.mark.parametrize(("rate_hz", "speed_m_s"), [(1, 1.6), (0.5, 1), (2, 2.5)])
def test_person_is_tracked_at_low_tick_rates(rate_hz, speed_m_s):
    results = run_counter([(x, 2) for x in np.arange(0.3, 5, speed_m_s / rate_hz)], rate_hz)
    assert {result.track_ids[0] for result in results} == {1}
    assert get_directions(results) == ["in"]
    assert results[-1].floor.people_count == 1


def test_gap_between_ticks_causes_no_exit_and_no_crossing():
    counter = create_counter()
    results = []
    for timestamp_s in [*np.arange(0, 1, 0.1), 5, 5.1, 5.2]:
        positions = np.array([(4.0, 1), (1.5 if timestamp_s < 1 else 2.5, 2)])
        results.append(counter.update(timestamp_s, positions, ALL_CAMERAS, ALL_CAMERAS))
    assert [transition.dwell_s for transition in get_transitions(results)] == [None]
    assert get_directions(results) == []


def test_part_of_a_zone_outside_the_floor_is_not_covered():
    counter = create_counter(zones=[{"name": "porch", "polygon": [[4, 0], [8, 0], [8, 2], [4, 2]]}])
    assert counter.update(0, NO_POSITIONS, ALL_CAMERAS, ALL_CAMERAS).zones["porch"].coverage == 0.25
