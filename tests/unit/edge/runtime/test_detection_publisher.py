"""The occupancy, zone events and line totals that subscribers receive during camera faults and restarts."""

import itertools
import json
from collections import defaultdict
from contextlib import ExitStack, closing
from types import SimpleNamespace

import numpy as np
import pytest

from edge.config.rig import DetectionRig
from edge.geometry.floor_grid import FloorGrid
from edge.outputs.base import Output
from edge.outputs.event_store import EventStore
from edge.outputs.messages import Envelope
from edge.runtime.publishers import DetectionPublisher
from testing.rigs import create_calibration, create_detection_rig

TICK_S = 0.2
BOTH_CAMERAS = ("left", "right")
# Two overhead cameras: `left` sees x < 2.5 m at waist height, and `right` sees x > 2.5 m.
CAMERA_HEIGHT_M = 20.9
CAMERA_HALF_WIDTH_M = 5
TILL = {"name": "till", "polygon": [[3, 0], [5, 0], [5, 4], [3, 4]]}
CENTER = {"name": "center", "polygon": [[1, 1], [4, 1], [4, 3], [1, 3]]}
DOOR = {"name": "door", "start": [3.8, 4], "end": [3.8, 0]}


def create_rig(camera_ids=BOTH_CAMERAS, **overrides):
    focal_px = 128 * (CAMERA_HEIGHT_M - 0.9) / CAMERA_HALF_WIDTH_M
    camera_x_m = {"left": 2.5 - CAMERA_HALF_WIDTH_M, "right": 2.5 + CAMERA_HALF_WIDTH_M}
    cameras = [
        {
            "id": camera_id,
            "url": f"rtsp://127.0.0.1:1/{camera_id}",
            "calibration": create_calibration(
                (camera_x_m[camera_id], 1.999, CAMERA_HEIGHT_M), (camera_x_m[camera_id], 2, 0), focal_px
            ),
        }
        for camera_id in camera_ids
    ]
    content = {"mqtt": {}, "views": len(cameras), "cameras": cameras, "zones": [TILL, CENTER], "lines": [DOOR]}
    return DetectionRig.model_validate(create_detection_rig() | content | overrides)


class SimulatedRun(Output):
    """A `DetectionPublisher` that receives exact detections, and the messages that it has published."""

    def __init__(self, rig, event_store):
        self.states = defaultdict(list)  # By topic.
        self.events = []
        self.timestamp_s = 0.0
        self.fault_reasons = {}
        grid = FloorGrid(floor=rig.floor, cell_m=0.1, margin=3)
        loop = SimpleNamespace(
            detector=SimpleNamespace(grid=grid, calibrations=rig.calibrations, camera_ids=rig.camera_ids),
            coverage=SimpleNamespace(compute_period_s=lambda *_: 1),
            config=SimpleNamespace(tick_s=TICK_S),
            enforces_coverage=False,
            fault_reasons=self.fault_reasons,
        )
        event_output = SimpleNamespace(publish=lambda event: self.events.append(json.loads(event.to_json())))
        self.publisher = DetectionPublisher(rig, loop, self, event_store, event_output, started_at_s=0)

    def publish_state(self, topic, message):
        self.states[topic].append(json.loads(message.to_json()))

    def run_ticks(self, positions_by_tick, camera_ids=BOTH_CAMERAS):
        """Publish one result per tick, and check that each known zone occupancy equals enters minus leaves."""
        for tick_positions in positions_by_tick:
            self.timestamp_s += TICK_S
            positions = np.reshape(tick_positions, (-1, 2)).astype(float)
            result = SimpleNamespace(
                detections=SimpleNamespace(positions=positions, scores=np.ones(len(positions))),
                camera_ids=list(camera_ids),
                recent_camera_ids=list(camera_ids),
                coverage=1,
                period_s=1,
            )
            self.publisher.publish_result(Envelope.create("room", 0, self.timestamp_s, 0), result, self.timestamp_s)
            assert self.get_occupancy("till") in (None, count_open_visits(self.get_zone_events()))

    def run_for(self, duration_s, positions=(), camera_ids=BOTH_CAMERAS):
        self.run_ticks([positions] * round(duration_s / TICK_S), camera_ids)

    def walk(self, start, end, camera_ids=BOTH_CAMERAS):
        """Move one person from `start` to `end` at 1 m/s."""
        self.run_ticks(np.linspace(start, end, round(np.hypot(*np.subtract(end, start)) / TICK_S) + 1), camera_ids)

    def run_without_images(self, duration_s):
        for _ in range(round(duration_s / TICK_S)):
            self.timestamp_s += TICK_S
            self.publisher.handle_missing_result(self.timestamp_s)

    def get_occupancy(self, zone_name):
        return self.states[f"zones/{zone_name}"][-1]["occupancy"]

    def get_occupancy_changes(self, topic):
        return [count for count, _ in itertools.groupby(message["occupancy"] for message in self.states[topic])]

    def get_zone_events(self):
        return [event for event in self.events if event.get("zone") == "till"]

    def get_event_summaries(self):
        """Return the type and the flags of each event of the zone `till`, such as "leave lost partial"."""
        return [
            " ".join([event["event"], *(flag for flag in ("lost", "partial") if flag in event)])
            for event in self.get_zone_events()
        ]


def count_open_visits(events):
    return sum(1 if event["event"] == "enter" else -1 for event in events)


def open_store(path=None, now_s=0):
    return closing(EventStore(path, ["door"], now_s=now_s, should_queue_events=False))


@pytest.fixture
def start_run():
    with ExitStack() as stack:

        def start(**rig_overrides):
            run = SimulatedRun(create_rig(**rig_overrides), stack.enter_context(open_store()))
            stack.enter_context(run.publisher)
            return run

        yield start


def test_occupancy_is_unknown_while_part_of_the_region_is_uncovered(start_run):
    run = start_run()
    run.run_for(1, [(2, 2), (3.5, 2)])
    assert run.get_occupancy("center") == 2
    run.run_for(TICK_S, [(3.5, 2)], ["right"])
    assert run.states["zones/center"][-1] == {"schema": 1, "occupancy": None, "coverage": 0.5}
    assert run.states["occupancy"][-1] == {"schema": 1, "occupancy": None, "coverage": 0.5}
    assert run.get_occupancy("till") == 1


@pytest.mark.parametrize(("min_x_m", "expected"), [(2.4, 0), (2.1, None)], ids=["96%", "86%"])
def test_known_occupancy_requires_nearly_full_coverage(start_run, min_x_m, expected):
    run = start_run(zones=[{"name": "till", "polygon": [[min_x_m, 0], [5, 0], [5, 4], [min_x_m, 4]]}])
    run.run_for(1, [], ["right"])
    assert run.get_occupancy("till") == expected


def test_masked_camera_stops_covering_immediately(start_run):
    run = start_run()
    run.run_for(1)
    run.fault_reasons["left"] = "covered"
    run.run_for(TICK_S)
    assert run.get_occupancy("center") is None


def test_permanent_blind_spot_does_not_make_occupancy_unknown(start_run, caplog):
    run = start_run(camera_ids=["right"])
    run.run_for(1, [(3.5, 2)], ["right"])
    assert run.states["zones/center"][-1] == {"schema": 1, "occupancy": 1, "coverage": 0.5}
    assert "Only 50% of zone center is visible" in caplog.text


@pytest.mark.parametrize("duration_s", [1.8, 4, 20])
@pytest.mark.parametrize("fault", ["no images", "one camera", "stall"])
def test_old_count_is_not_published_after_an_outage(start_run, fault, duration_s):
    run = start_run()
    run.run_for(1, [(3.5, 1), (3.5, 3)])
    if fault == "no images":
        run.run_without_images(duration_s)
    elif fault == "one camera":
        run.run_for(duration_s, [], ["left"])
    else:
        run.timestamp_s += duration_s
    run.run_for(3, [(3.5, 1)])
    assert run.get_occupancy_changes("zones/till") == [None, 2, None, 1]
    assert run.get_occupancy_changes("occupancy") == [None, 2, None, 1]


def test_person_who_left_across_uncovered_floor_stops_being_counted(start_run):
    run = start_run()
    run.walk((4.6, 2), (3.2, 2), ["right"])
    run.run_for(3.2, [], ["right"])
    assert run.get_occupancy("till") == 0
    assert run.get_event_summaries() == ["enter partial", "leave partial"]


def test_visit_through_the_edge_of_the_area_is_complete(start_run):
    run = start_run()
    run.run_for(1)
    run.walk((4, 0.1), (4, 3.9))
    run.run_for(1)
    assert run.get_event_summaries() == ["enter", "leave"]
    assert run.states["occupancy"][-1]["occupancy"] == 0


@pytest.mark.parametrize("position", [(4, 2), (4.8, 2)], ids=["interior", "standing at the edge"])
def test_tracking_failure_is_lost_and_the_next_visit_is_partial(start_run, position):
    run = start_run()
    run.walk((1.5, 2), position)
    run.run_for(2, [position])
    run.run_for(3)
    run.run_for(1, [position])
    run.walk(position, (2, 2))
    assert run.get_event_summaries() == ["enter", "leave lost partial", "enter partial", "leave partial"]


@pytest.mark.parametrize(("wait_s", "occlusion_s"), [(2, 0.6), (16, 1.6)])
def test_short_occlusion_changes_neither_occupancy_nor_the_visit(start_run, wait_s, occlusion_s):
    run = start_run()
    run.walk((1.5, 2), (4, 2))
    run.run_for(wait_s, [(4, 2)])
    run.run_for(occlusion_s)
    run.run_for(1, [(4, 2)])
    assert run.get_event_summaries() == ["enter"]
    assert run.get_occupancy_changes("zones/till") == [None, 0, 1]


@pytest.mark.parametrize("duration_s", [3, 20])
def test_person_who_left_during_an_outage_is_not_lost(start_run, duration_s):
    run = start_run()
    run.walk((1.5, 2), (4, 2))
    run.run_for(2, [(4, 2)])
    run.run_without_images(duration_s)
    run.run_for(1)
    assert run.get_event_summaries() == ["enter", "leave partial"]
    assert run.get_zone_events()[-1]["dwell_s"] == pytest.approx(2.8, abs=0.3)


@pytest.mark.parametrize("is_killed", [False, True], ids=["stopped", "killed"])
def test_restart_ends_visits_and_marks_them_as_partial(tmp_path, is_killed):
    path = tmp_path / "totals.sqlite"
    with open_store(path) as event_store:
        first_run = SimulatedRun(create_rig(), event_store)
        first_run.publisher.__enter__()
        first_run.walk((1.5, 2), (4, 2))
        if not is_killed:
            first_run.publisher.__exit__()
    with open_store(path, now_s=10) as event_store:
        second_run = SimulatedRun(create_rig(), event_store)
        second_run.events += first_run.events
        with second_run.publisher:
            second_run.run_for(1, [(4, 2)])
            assert second_run.get_occupancy("till") == 1
            second_run.walk((4, 2), (2, 2))
    assert second_run.get_event_summaries() == ["enter", "leave partial", "enter partial", "leave partial"]


@pytest.mark.parametrize("fault", ["no images", "one camera", "stall"])
def test_line_accumulates_unobserved_time(start_run, fault):
    run = start_run()
    run.run_for(1)
    assert run.states["lines/door"][-1]["coverage"] == 1
    if fault == "no images":
        run.run_without_images(12)
    elif fault == "one camera":
        run.run_for(12, [], ["left"])
    else:
        run.timestamp_s += 12
    run.run_for(3)
    assert run.states["lines/door"][-1]["coverage"] == 1
    # The intervals before the first tick of the run and the first after the fault are also unobserved.
    assert run.states["lines/door"][-1]["unobserved_s"] == pytest.approx(12 + 2 * TICK_S, abs=0.1)


def test_unobserved_time_is_published_periodically_during_an_outage(start_run):
    run = start_run()
    run.run_for(1)
    run.states["lines/door"].clear()
    run.run_for(12, [], ["left"])
    assert [totals["coverage"] for totals in run.states["lines/door"]] == [0, 0, 0]
    assert run.states["lines/door"][-1]["unobserved_s"] > 10


def test_fault_of_another_camera_leaves_the_line_observed(start_run):
    run = start_run()
    run.run_for(1)
    run.states["lines/door"].clear()
    run.run_for(6, [], ["right"])
    assert run.states["lines/door"] == []


def test_shutdown_publishes_the_last_crossing_with_no_coverage(tmp_path):
    with open_store(tmp_path / "totals.sqlite") as event_store:
        run = SimulatedRun(create_rig(), event_store)
        with run.publisher:
            run.walk((3, 2), (4.4, 2))
    assert run.states["lines/door"][-1]["in"] == 1
    assert run.states["lines/door"][-1]["coverage"] == 0


@pytest.mark.parametrize("x_m", [1, 5], ids=["no camera", "on the edge of the area"])
def test_line_that_is_never_visible_is_reported_and_unobserved(start_run, caplog, x_m):
    run = start_run(camera_ids=["right"], lines=[{"name": "door", "start": [x_m, 1], "end": [x_m, 3]}])
    assert "Line door is not visible" in caplog.text
    run.run_for(6, [], ["right"])
    assert {totals["coverage"] for totals in run.states["lines/door"]} == {0}
    assert run.states["lines/door"][-1]["unobserved_s"] > 5


def test_line_that_extends_into_walls_is_fully_covered(start_run, caplog):
    run = start_run(lines=[{"name": "door", "start": [2.5, -1], "end": [2.5, 5]}])
    run.run_for(1)
    assert run.states["lines/door"][-1]["coverage"] == 1
    assert caplog.text == ""
