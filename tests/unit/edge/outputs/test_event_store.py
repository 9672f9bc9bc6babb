"""The event store: its queue, its writer thread, changed lines, unobserved time and open visits."""

import shutil
import sqlite3
import threading
from contextlib import closing

import pytest

from edge.errors import FewviewError
from edge.outputs import event_store
from edge.outputs.event_store import EventStore
from edge.outputs.messages import LineEvent, ZoneEvent
from edge.outputs.totals_database import TotalsDatabase

LINE_NAME = "it's; the door"
ENDPOINTS = ((1.0, 1.0), (3.0, 1.0))
THREAD_TIMEOUT_S = 10


@pytest.fixture
def path(tmp_path):
    return tmp_path / "totals.sqlite"


def open_store(path, now_s=0, endpoints=ENDPOINTS):
    return closing(EventStore(path, [LINE_NAME], now_s, should_queue_events=True, endpoints={LINE_NAME: endpoints}))


def create_crossings(*directions):
    return [LineEvent(id="1", rig="hall", time=0, person=1, line=LINE_NAME, direction=name) for name in directions]


def get_counts(store):
    totals = store.get_totals(LINE_NAME)
    return totals.in_count, totals.out_count, totals.since


def record_heartbeat_at(store, time_s):
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr("time.time", lambda: time_s)
        store.record_heartbeat()


def test_full_queue_drops_the_oldest_events_and_keeps_the_totals(path, monkeypatch, caplog):
    monkeypatch.setattr(event_store, "MAX_PENDING_EVENT_COUNT", 10)
    with open_store(path) as store:
        for _ in range(6):
            store.record_events(create_crossings("in") * 4)
            store.flush()
    with open_store(path) as store:
        assert [row_id for row_id, _, _ in store.get_pending_events(0, 100)] == list(range(15, 25))
        assert store.get_totals(LINE_NAME).in_count == 24
    assert caplog.text.count("oldest are dropped") == 1


def test_stalled_disk_blocks_no_call_and_hides_uncommitted_data(path, monkeypatch):
    write_started = threading.Event()
    disk_resumed = threading.Event()
    write_changes = TotalsDatabase.write_changes

    def write_after_stall(*arguments):
        write_started.set()
        assert disk_resumed.wait(THREAD_TIMEOUT_S), "A call on the tick thread waited for the disk."
        return write_changes(*arguments)

    with open_store(path) as store:
        store.record_events(create_crossings("in"))
        store.flush()
        monkeypatch.setattr(TotalsDatabase, "write_changes", write_after_stall)
        store.record_events(create_crossings("in"))
        assert write_started.wait(THREAD_TIMEOUT_S)
        store.record_events(create_crossings("out"))
        store.delete_events([1])
        store.record_heartbeat()
        assert get_counts(store) == (1, 0, 0)
        assert store.get_pending_events(0, 100) == []
        assert store.pending_count == 2

        disk_resumed.set()
        store.flush()
        assert get_counts(store) == (2, 1, 0)
    with open_store(path) as store:
        assert get_counts(store) == (2, 1, 0)
        assert [row_id for row_id, _, _ in store.get_pending_events(0, 100)] == [2, 3]


def test_added_crossings_persist_without_events(path):
    with open_store(path) as store:
        store.record_events(create_crossings("in"))
        store.add_crossings(LINE_NAME, 10, 20)
        store.flush()
        assert get_counts(store) == (11, 20, 0)
    with open_store(path) as store:
        assert get_counts(store) == (11, 20, 0)
        assert store.pending_count == 1


def test_failed_commit_is_raised_on_the_tick_thread_and_retried_on_close(path, monkeypatch):
    def fail_to_queue(*_):
        raise sqlite3.OperationalError("database or disk is full")

    with open_store(path) as store, monkeypatch.context() as fault:
        fault.setattr(TotalsDatabase, "_queue_event", fail_to_queue)
        store.record_events(create_crossings("in"))
        with pytest.raises(FewviewError, match="disk is full"):
            store.flush()
        with pytest.raises(FewviewError, match="disk is full"):
            store.record_heartbeat()
        assert get_counts(store) == (0, 0, 0)
    with open_store(path) as store:
        assert get_counts(store) == (1, 0, 0)
        assert store.pending_count == 1


@pytest.mark.parametrize(
    ("endpoints", "expected_counts", "expected_archive"),
    [
        (ENDPOINTS, (2, 1, 5), []),
        (((1.004, 1), (3, 0.996)), (2, 1, 5), []),
        (ENDPOINTS[::-1], (1, 2, 5), []),
        (((1, 1), (3, 1.5)), (0, 0, 9), [(LINE_NAME, 2, 1, 5, 9, 4, "moved")]),
        (((3, 2), (1, 2)), (0, 0, 9), [(LINE_NAME, 2, 1, 5, 9, 4, "moved")]),
    ],
    ids=["unchanged", "rounded", "reversed", "moved", "moved and reversed"],
)
def test_changed_endpoints_swap_or_restart_the_totals_once(path, endpoints, expected_counts, expected_archive):
    with open_store(path, now_s=5) as store:
        store.record_events(create_crossings("in", "in", "out"))
    for now_s in (9, 20):
        with open_store(path, now_s, endpoints) as store:
            assert get_counts(store) == expected_counts
            assert store.pending_count == 3
    with closing(sqlite3.connect(path)) as connection:
        assert connection.execute("SELECT * FROM archived_totals").fetchall() == expected_archive


@pytest.mark.parametrize(("restarted_at_s", "expected_s"), [(260, 67), (150, 7)], ids=["downtime", "clock behind"])
def test_unobserved_time_persists_and_includes_downtime(path, restarted_at_s, expected_s):
    with open_store(path, now_s=100) as store:
        store.add_unobserved_time(LINE_NAME, 7)
        assert store.get_totals(LINE_NAME).unobserved_s == 7
        record_heartbeat_at(store, 200)
    with open_store(path, restarted_at_s) as store:
        assert store.get_totals(LINE_NAME).unobserved_s == expected_s
        assert store.previous_run_ended_at_s == 200


def test_time_after_the_last_committed_heartbeat_is_unobserved(path, tmp_path):
    with open_store(path, now_s=100) as store:
        record_heartbeat_at(store, 110)
        store.flush()
        store.add_unobserved_time(LINE_NAME, 5)
        record_heartbeat_at(store, 120)
        path_after_kill = shutil.copy(path, tmp_path / "killed.sqlite")
    with open_store(path_after_kill, now_s=130) as store:
        assert store.get_totals(LINE_NAME).unobserved_s == 20


def test_visits_without_a_leave_event_are_reported_to_the_next_run(path):
    transitions = [(10, 1, "enter"), (11, 2, "enter"), (12, 1, "leave")]
    events = [
        ZoneEvent(id="1", rig="hall", time=time_s, person=track_id, zone="till", event=event_name)
        for time_s, track_id, event_name in transitions
    ]
    with closing(EventStore(path, [], 0, should_queue_events=False)) as store:
        assert store.previous_run_ended_at_s is None
        store.record_events(events)
        assert store.pending_count == 0
    with open_store(path) as store:
        assert store.interrupted_visits == [("till", 2, 11)]
        assert store.previous_run_ended_at_s == 11
