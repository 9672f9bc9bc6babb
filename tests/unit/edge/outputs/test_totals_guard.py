"""Comparison of the stored line totals with those that the broker retains."""

import json
from contextlib import closing

import pytest

from edge.outputs.event_store import EventStore
from edge.outputs.totals_guard import TotalsGuard

TOPIC = "lines/door"
SINCE_S = 100


@pytest.fixture
def store():
    with closing(EventStore(None, ["door"], now_s=SINCE_S, should_queue_events=True)) as store:
        store.add_crossings("door", 10, 3)
        yield store


@pytest.fixture
def published():
    """The topic, `in` and `out` of each published message."""
    return []


@pytest.fixture
def guard(store, published):
    def publish_state(payloads):
        for topic, payload in payloads.items():
            totals = json.loads(payload)
            published.append((topic, totals["in"], totals["out"]))

    guard = TotalsGuard(store, publish_state)
    guard.update(TOPIC, store.get_totals("door"))
    return guard


def encode_totals(in_count, out_count, since_s=SINCE_S):
    return json.dumps({"schema": 1, "in": in_count, "out": out_count, "since": since_s}).encode()


@pytest.mark.parametrize(
    "payload",
    [encode_totals(10, 3), encode_totals(9, 3), encode_totals(3, 10), encode_totals(0, 0, 5), b"\xff", b'{"in": 1}'],
    ids=["equal", "lower", "reversed", "zero", "not-json", "incomplete"],
)
def test_totals_are_published_without_a_warning(guard, published, caplog, payload):
    guard.receive_retained(TOPIC, payload)
    guard.flush(is_connected=True)
    assert published == [(TOPIC, 10, 3)]
    assert not caplog.text


@pytest.mark.parametrize("payload", [encode_totals(50, 2, since_s=5), encode_totals(50, 2)], ids=["reset", "diverged"])
def test_totals_that_cannot_be_continued_are_preserved(guard, published, caplog, payload):
    guard.receive_retained(TOPIC, payload)
    guard.flush(is_connected=True)
    assert published == [(f"{TOPIC}/previous", 50, 2), (TOPIC, 10, 3)]
    assert "the broker retains 50 in and 2 out" in caplog.text


def test_older_database_is_restored_once_and_keeps_crossings_counted_while_disconnected(guard, store, published):
    store.add_crossings("door", 1, 0)
    guard.update(TOPIC, store.get_totals("door"))
    guard.flush(is_connected=False)
    for _ in range(2):
        guard.receive_retained(TOPIC, encode_totals(50, 40))
        guard.flush(is_connected=True)
    assert published == [(TOPIC, 51, 40)]
    assert store.get_totals("door").in_count == 51
