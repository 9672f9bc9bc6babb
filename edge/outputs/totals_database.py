"""The tables of a totals database, and its transactions. Every call may wait for the disk."""

import json
import logging
import math
import sqlite3
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from edge.errors import FewviewError
from edge.outputs import totals_files
from edge.outputs.messages import Event, LineTotals, ZoneEvent
from edge.utils.locks import lock_file

logger = logging.getLogger(__name__)

ENDPOINT_TOLERANCE_M = 0.01  # Rounding a line's coordinates to centimeters does not move it.
WRITE_TIMEOUT_MS = 30_000  # How long a transaction waits for another program's write lock.
# A file of format version 1 may lack these tables. All times are Unix times.
OPTIONAL_TABLES_SQL = """
CREATE TABLE IF NOT EXISTS endpoints (line TEXT PRIMARY KEY, start_x REAL, start_y REAL, end_x REAL, end_y REAL);
CREATE TABLE IF NOT EXISTS unobserved (line TEXT PRIMARY KEY, unobserved_s REAL, until REAL);
CREATE TABLE IF NOT EXISTS archived_totals (
    line TEXT, inwards INTEGER, outwards INTEGER, since REAL, until REAL, unobserved_s REAL, reason TEXT
);
CREATE TABLE IF NOT EXISTS visits (zone TEXT, person INTEGER, entered_at REAL, PRIMARY KEY (zone, person));
CREATE TABLE IF NOT EXISTS heartbeat (id INTEGER PRIMARY KEY, time REAL);
"""

Endpoints = tuple[tuple[float, float], tuple[float, float]]  # A line's start and end on the floor, in meters.
QueuedEvent = tuple[int, str, str]  # Row id, topic and payload.


@dataclass(frozen=True)
class Heartbeat:
    """A Unix time at which a run was active, and each line's cumulative unobserved time up to then."""

    time_s: float
    unobserved_s: Mapping[str, float]


@dataclass
class Changes:
    """The content of one transaction."""

    events: list[Event] = field(default_factory=list)
    increments: list[tuple[int, int, str]] = field(default_factory=list)  # In count, out count and line name.
    deleted_row_ids: list[int] = field(default_factory=list)
    heartbeat: Heartbeat | None = None


class TotalsDatabase:
    """The only writer of a totals database until `close`. Other processes can read the file meanwhile.

    Any thread may call the methods, but only one at a time.

    Args:
        path: The database file, created if necessary; None for an in-memory database.

    Raises:
        FewviewError: The file is in use, empty, damaged or not a totals database. It is left unchanged.
    """

    def __init__(self, path: Path | None) -> None:
        self._path = totals_files.resolve_database_path(path) if path else None
        with ExitStack() as stack, totals_files.translate_errors(self._path):
            if self._path:
                stack.enter_context(_acquire_file(self._path))
            self._connection = sqlite3.connect(self._path or ":memory:", check_same_thread=False)
            stack.enter_context(closing(self._connection))
            if not self._path:
                self._connection.executescript(totals_files.REQUIRED_TABLES_SQL)
            self._connection.executescript(
                f"PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; BEGIN IMMEDIATE; {OPTIONAL_TABLES_SQL} COMMIT;"
            )
            self._resources = stack.pop_all()

    def close(self) -> None:
        """Close the database, and release its lock."""
        self._resources.close()

    def register_lines(self, line_names: Sequence[str], endpoints: Mapping[str, Endpoints], now_s: float) -> None:
        """Start new lines at 0, handle changed `endpoints`, and count the time since the last run as unobserved."""
        with self._open_transaction():
            for line_name in line_names:
                parameters = {"line": line_name, "now": now_s, "since": round(now_s, 3)}
                for statement in (
                    "INSERT OR IGNORE INTO totals VALUES (:line, 0, 0, :since)",
                    "INSERT OR IGNORE INTO unobserved VALUES (:line, 0, :now)",
                    "UPDATE unobserved SET unobserved_s = unobserved_s + max(:now - until, 0), until = :now "
                    "WHERE line = :line",
                ):
                    self._connection.execute(statement, parameters)
                if line_name in endpoints:
                    self._update_endpoints(line_name, endpoints[line_name], now_s)

    def reset_line(self, line_name: str, now_s: float) -> None:
        """Archive the totals of `line_name`, and restart them at 0 from the Unix time `now_s`."""
        line_names = list(self.read_totals())
        if line_name not in line_names:
            raise FewviewError(f"{self._path} has no line {line_name!r}. Its lines are {line_names}.")
        with self._open_transaction():
            self._restart_line(line_name, now_s, "reset")

    def write_changes(self, changes: Changes, should_queue_events: bool) -> list[QueuedEvent]:
        """Commit `changes` in one transaction, and return the events that it added to the queue."""
        queued_events = []
        with self._open_transaction():
            self._connection.executemany(
                "UPDATE totals SET inwards = inwards + ?, outwards = outwards + ? WHERE line = ?", changes.increments
            )
            for event in changes.events:
                if isinstance(event, ZoneEvent):
                    self._update_visit(event)
                if should_queue_events:
                    queued_events.append(self._queue_event(event))
            self._connection.executemany("DELETE FROM waiting WHERE number = ?", zip(changes.deleted_row_ids))
            if changes.heartbeat:
                self._write_heartbeat(changes.heartbeat)
        return queued_events

    def read_totals(self) -> dict[str, LineTotals]:
        """Return the totals of every stored line, by name."""
        with totals_files.translate_errors(self._path):
            return _read_totals(self._connection)

    def read_queued_events(self) -> list[QueuedEvent]:
        """Return the events that the broker has not acknowledged, oldest first."""
        return self._read_rows("SELECT number, topic, payload FROM waiting ORDER BY number")

    def read_visits(self) -> list[tuple[str, int, float]]:
        """Return (zone name, track id, Unix time of entry) of each `enter` event that has no `leave` event."""
        return self._read_rows("SELECT zone, person, entered_at FROM visits ORDER BY entered_at, zone, person")

    def read_last_active_time(self) -> float | None:
        """Return the last Unix time at which a run is known to have been active."""
        query = "SELECT max(time) FROM (SELECT time FROM heartbeat UNION SELECT entered_at FROM visits)"
        return self._read_rows(query)[0][0]

    def _read_rows(self, query: str) -> list:
        with totals_files.translate_errors(self._path):
            return self._connection.execute(query).fetchall()

    @contextmanager
    def _open_transaction(self) -> Iterator[None]:
        """Commit on success, and then checkpoint, so that the main file is complete without its WAL."""
        with totals_files.translate_errors(self._path), self._connection:
            self._connection.execute(f"PRAGMA busy_timeout = {WRITE_TIMEOUT_MS}")
            self._connection.execute("BEGIN IMMEDIATE")
            yield
        # The commit is already durable. If a reader or an error prevents this checkpoint, the next one includes it.
        with suppress(sqlite3.OperationalError):
            self._connection.executescript("PRAGMA busy_timeout = 0; PRAGMA wal_checkpoint(TRUNCATE);")

    def _update_visit(self, event: ZoneEvent) -> None:
        if event.event == "enter":
            row = [event.zone, event.person, event.time]
            self._connection.execute("INSERT OR REPLACE INTO visits VALUES (?, ?, ?)", row)
        else:
            self._connection.execute("DELETE FROM visits WHERE zone = ? AND person = ?", [event.zone, event.person])

    def _queue_event(self, event: Event) -> QueuedEvent:
        payload = event.to_json()
        cursor = self._connection.execute("INSERT INTO waiting (topic, payload) VALUES (?, ?)", [event.topic, payload])
        assert cursor.lastrowid is not None
        return cursor.lastrowid, event.topic, payload

    def _write_heartbeat(self, heartbeat: Heartbeat) -> None:
        self._connection.execute("INSERT OR REPLACE INTO heartbeat VALUES (1, ?)", [heartbeat.time_s])
        rows = [(duration_s, heartbeat.time_s, line_name) for line_name, duration_s in heartbeat.unobserved_s.items()]
        self._connection.executemany("UPDATE unobserved SET unobserved_s = ?, until = ? WHERE line = ?", rows)

    def _update_endpoints(self, line_name: str, endpoints: Endpoints, now_s: float) -> None:
        """Store `endpoints`. Swap the totals if they reverse the stored ones, and restart them on any other change."""
        query = "SELECT start_x, start_y, end_x, end_y FROM endpoints WHERE line = ?"
        if row := self._connection.execute(query, [line_name]).fetchone():
            stored_start = row[:2]
            stored_end = row[2:]
            if _are_endpoints_equal(endpoints, (stored_start, stored_end)):
                return
            if _are_endpoints_equal(endpoints, (stored_end, stored_start)):
                statement = "UPDATE totals SET inwards = outwards, outwards = inwards WHERE line = ?"
                self._connection.execute(statement, [line_name])
                logger.warning("Line %s was reversed, so its `in` and `out` totals are swapped.", line_name)
            else:
                self._restart_line(line_name, now_s, "moved")
        start, end = endpoints
        self._connection.execute("INSERT OR REPLACE INTO endpoints VALUES (?, ?, ?, ?, ?)", [line_name, *start, *end])

    def _restart_line(self, line_name: str, now_s: float, reason: str) -> None:
        totals = _read_totals(self._connection)[line_name]
        since_s = round(now_s, 3)
        self._connection.execute(
            "INSERT INTO archived_totals VALUES (?, ?, ?, ?, ?, ?, ?)",
            [line_name, totals.in_count, totals.out_count, totals.since, since_s, totals.unobserved_s, reason],
        )
        self._connection.execute("INSERT OR REPLACE INTO totals VALUES (?, 0, 0, ?)", [line_name, since_s])
        self._connection.execute("INSERT OR REPLACE INTO unobserved VALUES (?, 0, ?)", [line_name, now_s])
        logger.warning(
            "Line %s was %s, so it counts from 0 with a new `since`. Its %d in and %d out are kept in the table "
            "archived_totals of %s.",
            line_name,
            reason,
            totals.in_count,
            totals.out_count,
            self._path,
        )


def format_totals(path: Path) -> str:
    """Return the totals in the database `path`, which a run may be writing, as a JSON object keyed by line name."""
    with totals_files.open_read_only(path) as connection:
        stored_totals = _read_totals(connection)
    content = {
        line_name: {
            "in": totals.in_count,
            "out": totals.out_count,
            "since": totals.since,
            "unobserved_s": round(totals.unobserved_s, 1),
        }
        for line_name, totals in stored_totals.items()
    }
    return json.dumps(content, ensure_ascii=False, indent=2)


def reset_stored_line(path: Path, line_name: str) -> None:
    """Restart the totals of `line_name` at 0 in the existing database `path`, which no run may be using."""
    totals_files.validate_file(path)
    with closing(TotalsDatabase(path)) as database:
        database.reset_line(line_name, time.time())


def _read_totals(connection: sqlite3.Connection) -> dict[str, LineTotals]:
    unobserved_s = {}
    if connection.execute("SELECT * FROM sqlite_master WHERE name = 'unobserved'").fetchone():
        unobserved_s = dict(connection.execute("SELECT line, unobserved_s FROM unobserved"))
    return {
        name: LineTotals(in_count=in_count, out_count=out_count, since=since_s, unobserved_s=unobserved_s.get(name, 0))
        for name, in_count, out_count, since_s in connection.execute("SELECT * FROM totals ORDER BY line")
    }


@contextmanager
def _acquire_file(path: Path) -> Iterator[None]:
    """Exclude other runs from the database `path`, create it if necessary, and validate it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with lock_file(path.with_name(f"{path.name}.lock"), totals_files.describe_lock_conflict(path)):
        if not path.exists():
            totals_files.create_database(path)
        totals_files.validate_file(path)
        yield


def _are_endpoints_equal(first: Endpoints, second: Endpoints) -> bool:
    return max(map(math.dist, first, second)) <= ENDPOINT_TOLERANCE_M
