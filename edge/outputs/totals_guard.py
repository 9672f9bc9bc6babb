"""Compares line totals with those that the broker retains, before they are overwritten."""

import logging
from collections.abc import Callable, Mapping

from pydantic import BaseModel, Field, ValidationError

from edge.outputs.event_store import EventStore
from edge.outputs.messages import LineTotals

logger = logging.getLogger(__name__)

LINE_TOPIC_PREFIX = "lines/"
MAX_COUNT = 2**53


class _RetainedTotals(BaseModel):
    in_count: int = Field(alias="in", ge=0, le=MAX_COUNT)
    out_count: int = Field(alias="out", ge=0, le=MAX_COUNT)
    since: float


class TotalsGuard:
    """Withholds each line's totals until they have been compared with the retained ones. Topics are relative.

    Higher retained totals with the same `since` mean that the database is an older copy, so the difference is added to
    it. Retained totals that cannot be continued are copied to `lines/<name>/previous`.

    Args:
        event_store: The totals database.
        publish_state: Publishes retained payloads, by topic.
    """

    def __init__(self, event_store: EventStore, publish_state: Callable[[Mapping[str, str]], None]) -> None:
        self._event_store = event_store
        self._publish_state = publish_state
        self._has_connected = False
        self._retained_payloads: dict[str, bytes] = {}
        self._withheld_totals: dict[str, LineTotals] = {}
        # The highest totals that the broker is expected to have: the last published, or else the first of this run.
        self._baselines: dict[str, LineTotals] = {}

    def receive_retained(self, topic: str, payload: bytes) -> None:
        """Store a retained message for the next `flush`. May be called on any thread."""
        self._retained_payloads[topic] = payload

    def update(self, topic: str, totals: LineTotals) -> None:
        """Publish `totals`, now or in a later `flush`."""
        self._baselines.setdefault(topic, totals)
        self._withheld_totals[topic] = totals
        self.flush(is_connected=False)

    def flush(self, is_connected: bool) -> None:
        """Compare and publish the withheld totals. `is_connected` means that the retained ones have been received."""
        self._has_connected |= is_connected
        if not self._has_connected:
            return
        for topic in self._baselines:
            if payload := self._retained_payloads.pop(topic, None):
                self._compare_totals(topic, payload)
        for topic, totals in list(self._withheld_totals.items()):
            baseline = self._baselines[topic]
            if _is_behind(totals, baseline):  # The restored crossings appear when the database has committed them.
                stored = self._event_store.get_totals(topic.removeprefix(LINE_TOPIC_PREFIX))
                totals = totals.model_copy(update={"in_count": stored.in_count, "out_count": stored.out_count})
            if not _is_behind(totals, baseline):
                del self._withheld_totals[topic]
                self._baselines[topic] = totals
                self._publish_state({topic: totals.to_json()})

    def _compare_totals(self, topic: str, payload: bytes) -> None:
        try:
            retained = _RetainedTotals.model_validate_json(payload)
        except ValidationError:
            return
        baseline = self._baselines[topic]
        line_name = topic.removeprefix(LINE_TOPIC_PREFIX)
        missing_in_count = retained.in_count - baseline.in_count
        missing_out_count = retained.out_count - baseline.out_count
        is_same_series = retained.since == baseline.since
        # Sums are compared, because reversing a line swaps its counts.
        if _count_crossings(retained) <= (_count_crossings(baseline) if is_same_series else 0):
            return
        description = f"Line {line_name}: the broker retains {retained.in_count} in and {retained.out_count} out"
        if is_same_series and min(missing_in_count, missing_out_count) >= 0:
            logger.warning(
                "%s, so the totals database is an older copy. Adding the missing %d in and %d out.",
                description,
                missing_in_count,
                missing_out_count,
            )
            self._event_store.add_crossings(line_name, missing_in_count, missing_out_count)
            self._withheld_totals.setdefault(topic, baseline)
            self._baselines[topic] = baseline.model_copy(update=retained.model_dump())
            return
        logger.warning(
            "%s since %.3f, but the totals database has %d in and %d out since %.3f. The former move to %s/previous.",
            description,
            retained.since,
            baseline.in_count,
            baseline.out_count,
            baseline.since,
            topic,
        )
        self._publish_state({f"{topic}/previous": payload.decode()})


def _count_crossings(totals: LineTotals | _RetainedTotals) -> int:
    return totals.in_count + totals.out_count


def _is_behind(totals: LineTotals, baseline: LineTotals) -> bool:
    return totals.since == baseline.since and _count_crossings(totals) < _count_crossings(baseline)
