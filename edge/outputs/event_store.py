"""Line totals, and the events that the broker has not yet acknowledged, for use on the tick thread.

Both are updated in one transaction, so they remain consistent after a crash. A writer thread commits the transactions,
and reads are answered from a copy in memory, so a slow disk delays events and totals, but never a tick.
"""

import itertools
import logging
import threading
import time
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from edge.outputs.messages import Event, LineEvent, LineTotals
from edge.outputs.totals_database import Changes, Endpoints, Heartbeat, QueuedEvent, TotalsDatabase

logger = logging.getLogger(__name__)

MAX_PENDING_EVENT_COUNT = 100_000  # Above this, the oldest events are dropped.
HEARTBEAT_INTERVAL_S = 30  # After a kill, up to this much observed time is counted as unobserved.


class EventStore:
    """The totals and the event queue of one run. It excludes other runs from the file until `close`.

    Counts and events are returned only after they are committed, so whatever is published survives a power failure.

    Args:
        path: The database file, created if necessary; None for an in-memory database, which commits synchronously.
        line_names: The lines to count. Those not yet in the database start at zero.
        now_s: The Unix time: `since` for new lines, and the end of the downtime for the others.
        should_queue_events: Whether to queue events for the broker. Otherwise only the totals are stored.
        endpoints: The endpoints of the lines, by name. The totals of a reversed line are swapped, and those of a moved
            line restart at zero.

    Attributes:
        interrupted_visits: (zone name, track id, Unix time of entry) of each visit that the previous run left open.
        previous_run_ended_at_s: The last Unix time at which the previous run is known to have been active.
    """

    def __init__(
        self,
        path: Path | None,
        line_names: Sequence[str],
        now_s: float,
        should_queue_events: bool,
        endpoints: Mapping[str, Endpoints] | None = None,
    ) -> None:
        self._should_queue_events = should_queue_events
        self._database = TotalsDatabase(path)
        with ExitStack() as stack:
            stack.callback(self._database.close)
            self._database.register_lines(line_names, endpoints or {}, now_s)
            self.interrupted_visits = self._database.read_visits()
            self.previous_run_ended_at_s = self._database.read_last_active_time()
            self._totals = self._database.read_totals()
            self._queued_events = OrderedDict((event[0], event) for event in self._database.read_queued_events())
            self._writer = stack.enter_context(ThreadPoolExecutor(1, "totals")) if path else None
            self._resources = stack.pop_all()
        self._unobserved_s = {line_name: self._totals[line_name].unobserved_s for line_name in line_names}
        self._heartbeat_due_at_s = time.monotonic()
        self._is_dropping_events = False
        self._uncommitted = Changes()
        self._write_error: Exception | None = None
        self._lock = threading.Lock()  # Guards `_uncommitted` and `_queued_events`; never held during disk access.

    @property
    def pending_count(self) -> int:
        """The number of events for the broker, including those that are not yet committed."""
        with self._lock:
            return len(self._queued_events) + (len(self._uncommitted.events) if self._should_queue_events else 0)

    def close(self) -> None:
        """Commit all changes, close the database, and release its lock."""
        with self._resources:
            self.flush()

    def flush(self) -> None:
        """Wait until all changes are committed. Raise `FewviewError` if that fails."""
        if self._writer and self._get_uncommitted_changes() != Changes():
            self._writer.submit(self._commit_changes).result()

    def get_totals(self, line_name: str) -> LineTotals:
        """Return the committed counts of the line `line_name`, and its current unobserved time.

        The latter need not be committed: after a crash, all time since the last commit is counted as unobserved.
        """
        return self._totals[line_name].model_copy(update={"unobserved_s": round(self._unobserved_s[line_name], 1)})

    def add_unobserved_time(self, line_name: str, duration_s: float) -> None:
        """Add `duration_s` to the unobserved time of the line `line_name`. The next heartbeat stores it."""
        self._unobserved_s[line_name] += duration_s

    def record_heartbeat(self) -> None:
        """Record that the run is active, and that all unobserved time up to now has been added. Call it on every tick.

        Raises:
            FewviewError: A previous commit failed.
        """
        with self._lock:
            self._uncommitted.heartbeat = Heartbeat(time.time(), dict(self._unobserved_s))
        if time.monotonic() >= self._heartbeat_due_at_s:
            self._schedule_commit()
        if error := self._write_error:
            raise error

    def record_events(self, events: Sequence[Event]) -> None:
        """Add the line crossings among `events` to the totals, and queue all `events`, in one transaction."""
        increments = [
            (int(event.direction == "in"), int(event.direction == "out"), event.line)
            for event in events
            if isinstance(event, LineEvent)
        ]
        with self._lock:
            self._uncommitted.events += events
            self._uncommitted.increments += increments
        self._schedule_commit()

    def add_crossings(self, line_name: str, in_count: int, out_count: int) -> None:
        """Add `in_count` and `out_count` to the totals of the line `line_name`, without queueing events."""
        with self._lock:
            self._uncommitted.increments.append((in_count, out_count, line_name))
        self._schedule_commit()

    def get_pending_events(self, after_row_id: int, max_count: int) -> list[QueuedEvent]:
        """Return (row id, topic, payload) of up to `max_count` committed events after `after_row_id`, oldest first."""
        with self._lock:
            events = (event for row_id, event in self._queued_events.items() if row_id > after_row_id)
            return list(itertools.islice(events, max_count))

    def delete_events(self, row_ids: Sequence[int]) -> None:
        """Remove the events with `row_ids` from the queue. After a crash before the commit, they are sent again."""
        with self._lock:
            self._remove_queued_events(row_ids)
        self._schedule_commit()

    def _schedule_commit(self) -> None:
        self._heartbeat_due_at_s = time.monotonic() + HEARTBEAT_INTERVAL_S
        if self._writer:
            self._writer.submit(self._commit_changes)
        else:
            self._commit_changes()

    def _get_uncommitted_changes(self) -> Changes:
        with self._lock:
            changes = self._uncommitted
            return Changes(changes.events[:], changes.increments[:], changes.deleted_row_ids[:], changes.heartbeat)

    def _commit_changes(self) -> None:
        """Commit all changes that have accumulated. After a failure they remain uncommitted, so `close` retries."""
        changes = self._get_uncommitted_changes()
        if changes == Changes():
            return
        try:
            queued_events = self._database.write_changes(changes, self._should_queue_events)
        except Exception as error:
            self._write_error = error
            raise
        self._apply_increments(changes.increments)
        with self._lock:
            self._write_error = None
            del self._uncommitted.events[: len(changes.events)]
            del self._uncommitted.increments[: len(changes.increments)]
            del self._uncommitted.deleted_row_ids[: len(changes.deleted_row_ids)]
            if self._uncommitted.heartbeat is changes.heartbeat:
                self._uncommitted.heartbeat = None
            self._queued_events.update((event[0], event) for event in queued_events)
            drop_count = max(len(self._queued_events) - MAX_PENDING_EVENT_COUNT, 0)
            self._remove_queued_events(list(itertools.islice(self._queued_events, drop_count)))
        if queued_events:
            self._log_dropped_events(drop_count)

    def _apply_increments(self, increments: Sequence[tuple[int, int, str]]) -> None:
        for in_count, out_count, line_name in increments:
            if totals := self._totals.get(line_name):
                counts = {"in_count": totals.in_count + in_count, "out_count": totals.out_count + out_count}
                self._totals[line_name] = totals.model_copy(update=counts)

    def _remove_queued_events(self, row_ids: Sequence[int]) -> None:
        for row_id in row_ids:
            self._queued_events.pop(row_id, None)
        self._uncommitted.deleted_row_ids += row_ids

    def _log_dropped_events(self, drop_count: int) -> None:
        if drop_count and not self._is_dropping_events:
            logger.warning(
                "The queue for the broker is full (%d events), so the oldest are dropped. Totals are not affected.",
                MAX_PENDING_EVENT_COUNT,
            )
        self._is_dropping_events = drop_count > 0
