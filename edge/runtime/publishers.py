"""Converts the result of each tick into messages, and publishes them."""

import math
import time
import uuid
from collections.abc import Sequence
from typing import Any, Protocol, TypeVar

from edge.config.rig import DetectionRig, Rig
from edge.outputs.base import Output
from edge.outputs.event_store import EventStore
from edge.outputs.json_lines import JsonLinesOutput
from edge.outputs.messages import Envelope, Event, LineEvent, OccupancyMessage, ZoneEvent
from edge.runtime.coverage_warnings import CoveragePeriodMonitor, warn_about_regions
from edge.runtime.line_totals import LineTotalsPublisher
from edge.selection.classification_loop import ClassificationResult
from edge.selection.detection_loop import DetectionLoop, DetectionResult
from edge.tracking.counter import UNKNOWN_OCCUPANCY, Occupancy, PeopleCounter
from edge.tracking.line_counter import LineCrossing
from edge.tracking.zone_counter import ZoneTransition

# Occupancy becomes unknown when there has been no result for the longer of these two.
OCCUPANCY_TIMEOUT_S = 1.5
OCCUPANCY_TIMEOUT_TICKS = 2

ResultT = TypeVar("ResultT", DetectionResult, ClassificationResult)
ResultT_contra = TypeVar("ResultT_contra", contravariant=True)


class ResultPublisher(Protocol[ResultT_contra]):
    """Publishes the results of one task. `timestamp_s` is monotonic: a capture time, or a time in a recording."""

    def publish_result(self, envelope: Envelope, result: ResultT_contra, timestamp_s: float) -> None:
        """Publish the result of one tick."""

    def handle_missing_result(self, timestamp_s: float) -> None:
        """Handle a loop iteration in which no camera provided an image."""


class ClassificationPublisher:
    """Publishes one `classes` message per tick."""

    def __init__(self, output: Output) -> None:
        self._output = output

    def publish_result(self, envelope: Envelope, result: ClassificationResult, timestamp_s: float) -> None:
        """Publish the class scores in `result`."""
        self._output.publish(envelope.with_classes(result))

    def handle_missing_result(self, timestamp_s: float) -> None:
        """Do nothing: classification has no state that expires."""


class DetectionPublisher:
    """Tracks and counts the people detected on each tick, and publishes detections, events, totals and occupancy.

    A context manager. On entering and on leaving, every occupancy is published as unknown, every line as unobserved,
    and every open zone visit is ended with a partial `leave`. On entering, those are the visits of a killed run.

    Args:
        rig: The rig, for its floor, zones and lines.
        loop: The loop that produces the results.
        output: Receives detections, occupancy and totals.
        event_store: Accumulates the totals, and queues events for the broker.
        event_output: An additional destination for events.
        started_at_s: The monotonic time from which the lines are unobserved until the first result; None in a replay.
    """

    def __init__(
        self,
        rig: DetectionRig,
        loop: DetectionLoop,
        output: Output,
        event_store: EventStore,
        event_output: JsonLinesOutput | None,
        started_at_s: float | None = None,
    ) -> None:
        self._rig = rig
        self._loop = loop
        self._output = output
        self._event_store = event_store
        self._event_output = event_output
        self._counter = PeopleCounter(rig.regions, loop.detector.grid, rig.floor, loop.detector.calibrations)
        self._line_publisher = LineTotalsPublisher([line.name for line in rig.lines], output, event_store, started_at_s)
        self._period_monitor = CoveragePeriodMonitor(loop)
        self._last_result_s = -math.inf
        self._published_occupancies: dict[str, Occupancy] = {}  # By topic.
        # The `time` of each recorded `enter` that has no `leave`, by zone name and track id.
        self._entry_times_s = {(zone, person): time_s for zone, person, time_s in event_store.interrupted_visits}
        # An event outside a tick has the time of the last result or, before the first, of the previous run's end.
        ended_at_s = max([event_store.previous_run_ended_at_s or 0, *self._entry_times_s.values()])
        self._envelope = Envelope.create(rig.name, 0, ended_at_s, 0, rig.is_simulated)

    def __enter__(self) -> "DetectionPublisher":
        warn_about_regions(self._rig, self._loop.detector.calibrations, self._counter)
        self._publish_unknown_occupancies()
        self._line_publisher.publish_unobserved()
        self._end_open_visits()
        return self

    def __exit__(self, *exception: object) -> None:
        self._publish_unknown_occupancies()
        try:
            self._end_open_visits()
            self._event_store.flush()
        finally:
            self._line_publisher.publish_unobserved()

    def publish_result(self, envelope: Envelope, result: DetectionResult, timestamp_s: float) -> None:
        """Update the tracks with `result`, and publish the detections and all events and state changes."""
        recent_camera_ids = set(result.recent_camera_ids) - self._loop.fault_reasons.keys()
        counts = self._counter.update(
            timestamp_s, result.detections.positions, result.camera_ids, recent_camera_ids, result.period_s
        )
        self._envelope = envelope
        self._output.publish(envelope.with_detections(result, counts))
        self._record_events(counts.zone_transitions, counts.crossings)
        self._line_publisher.update(timestamp_s, counts.lines)
        self._publish_occupancy("occupancy", counts.floor)
        for zone_name, occupancy in counts.zones.items():
            self._publish_occupancy(f"zones/{zone_name}", occupancy)
        self._period_monitor.update(result)
        self._last_result_s = timestamp_s
        self._event_store.record_heartbeat()

    def handle_missing_result(self, timestamp_s: float) -> None:
        """Publish every occupancy as unknown, and every line as unobserved, if the last result has expired."""
        timeout_s = max(OCCUPANCY_TIMEOUT_S, OCCUPANCY_TIMEOUT_TICKS / self._rig.rate_hz)
        if timestamp_s - self._last_result_s <= timeout_s:
            self._line_publisher.publish_changes()
        else:
            self._publish_unknown_occupancies()
            self._line_publisher.update(timestamp_s, None)
            self._record_events(self._counter.handle_outage(timestamp_s))
        self._event_store.record_heartbeat()

    def _end_open_visits(self) -> None:
        transitions = [
            ZoneTransition(zone_name, track_id, max(self._envelope.time - entry_time_s, 0), is_partial=True)
            for (zone_name, track_id), entry_time_s in self._entry_times_s.items()
        ]
        self._record_events(transitions)

    def _record_events(self, transitions: Sequence[ZoneTransition], crossings: Sequence[LineCrossing] = ()) -> None:
        if not transitions and not crossings:
            return
        common_fields = self._envelope.model_dump(include={"rig", "time", "instant", "simulated"})
        events: list[Event] = [_create_zone_event(transition, common_fields) for transition in transitions]
        events += [_create_line_event(crossing, common_fields) for crossing in crossings]
        self._event_store.record_events(events)
        for transition in transitions:
            if transition.dwell_s is None:
                self._entry_times_s[transition.zone_name, transition.track_id] = self._envelope.time
            else:
                del self._entry_times_s[transition.zone_name, transition.track_id]
        if self._event_output:
            for event in events:
                self._event_output.publish(event)

    def _publish_unknown_occupancies(self) -> None:
        self._publish_occupancy("occupancy", UNKNOWN_OCCUPANCY)
        for zone in self._rig.zones:
            self._publish_occupancy(f"zones/{zone.name}", UNKNOWN_OCCUPANCY)

    def _publish_occupancy(self, topic: str, occupancy: Occupancy) -> None:
        if self._published_occupancies.get(topic) != occupancy:
            self._published_occupancies[topic] = occupancy
            message = OccupancyMessage(occupancy=occupancy.people_count, coverage=occupancy.coverage)
            self._output.publish_state(topic, message)


def create_live_envelope(rig: Rig, sequence_number: int, captured_at_s: float) -> Envelope:
    """Create the envelope of a live result, converting `captured_at_s` from the monotonic clock to Unix time."""
    latency_s = time.monotonic() - captured_at_s
    return Envelope.create(rig.name, sequence_number, time.time() - latency_s, latency_s, rig.is_simulated)


def _create_zone_event(transition: ZoneTransition, common_fields: dict[str, Any]) -> ZoneEvent:
    return ZoneEvent(
        **common_fields,
        id=uuid.uuid4().hex,
        person=transition.track_id,
        zone=transition.zone_name,
        event="enter" if transition.dwell_s is None else "leave",
        dwell_s=None if transition.dwell_s is None else round(transition.dwell_s, 2),
        lost=transition.is_lost or None,
        partial=transition.is_partial or None,
    )


def _create_line_event(crossing: LineCrossing, common_fields: dict[str, Any]) -> LineEvent:
    return LineEvent(
        **common_fields,
        id=uuid.uuid4().hex,
        person=crossing.track_id,
        line=crossing.line_name,
        direction=crossing.direction,
    )
