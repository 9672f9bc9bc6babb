"""Accumulates the unobserved time of each counting line, and publishes its totals and coverage."""

import math
from collections.abc import Mapping, Sequence

from edge.outputs.base import Output
from edge.outputs.event_store import EventStore
from edge.outputs.messages import LineTotals
from edge.tracking.counter import MAX_CROSSING_GAP_S
from edge.tracking.region_coverage import NO_COVERAGE, Coverage

UNOBSERVED_PUBLISH_INTERVAL_S = 5.0  # between messages that differ only in `unobserved_s`, while it increases


class LineTotalsPublisher:
    """Publishes the state of each of `line_names` when it changes.

    Args:
        line_names: The lines of the rig.
        output: Receives the totals.
        event_store: Provides the durable totals, and stores the unobserved time.
        started_at_s: The timestamp from which the lines are unobserved; None for that of the first `update`.
    """

    def __init__(
        self, line_names: Sequence[str], output: Output, event_store: EventStore, started_at_s: float | None
    ) -> None:
        self._output = output
        self._event_store = event_store
        self._updated_at_s = math.inf if started_at_s is None else started_at_s
        self._coverages = dict.fromkeys(line_names, NO_COVERAGE)
        self._published_totals: dict[str, LineTotals] = {}

    def update(self, timestamp_s: float, coverages: Mapping[str, Coverage] | None) -> None:
        """Account for the time up to `timestamp_s`. `coverages` is by line name, or None if there is no result."""
        elapsed_s = max(timestamp_s - self._updated_at_s, 0)
        # A capture time can precede the timestamp of the previous call, whose interval must not be added twice.
        if elapsed_s or self._updated_at_s == math.inf:
            self._updated_at_s = timestamp_s
        for line_name, previous_coverage in self._coverages.items():
            coverage = NO_COVERAGE if coverages is None else coverages[line_name]
            is_observed = previous_coverage.is_sufficient and coverage.is_sufficient and elapsed_s <= MAX_CROSSING_GAP_S
            if not is_observed:
                self._event_store.add_unobserved_time(line_name, elapsed_s)
            self._coverages[line_name] = coverage
        self.publish_changes()

    def publish_changes(self) -> None:
        """Publish the lines whose state has changed. Call this often: the store commits crossings asynchronously."""
        for line_name, coverage in self._coverages.items():
            totals = self._event_store.get_totals(line_name)
            if self._has_changed(line_name, totals, coverage):
                self._publish_totals(line_name, totals, coverage)

    def publish_unobserved(self) -> None:
        """Publish the current totals of every line, with a coverage of 0."""
        for line_name in self._coverages:
            self._coverages[line_name] = NO_COVERAGE
            self._publish_totals(line_name, self._event_store.get_totals(line_name), NO_COVERAGE)

    def _has_changed(self, line_name: str, totals: LineTotals, coverage: Coverage) -> bool:
        published = self._published_totals.get(line_name)
        max_lag_s = 0 if coverage.is_sufficient else UNOBSERVED_PUBLISH_INTERVAL_S
        return (
            published is None
            or totals.in_count != published.in_count
            or totals.out_count != published.out_count
            or totals.since != published.since
            or coverage.fraction != published.coverage
            or totals.unobserved_s - published.unobserved_s > max_lag_s
        )

    def _publish_totals(self, line_name: str, totals: LineTotals, coverage: Coverage) -> None:
        message = totals.model_copy(update={"coverage": coverage.fraction})
        self._published_totals[line_name] = message
        self._output.publish_state(f"lines/{line_name}", message)
