"""Parsing of trigger payloads."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge.runtime.trigger_queue import parse_trigger


@pytest.mark.parametrize(
    ("payload", "expected"),
    [
        (b" part 7\r\n", (102, "part 7", None)),
        (b"007", (102, "007", None)),
        (b'{"id": 7, "extra": true}', (102, 7, None)),
        (b'\xef\xbb\xbf{"id": "a", "time": 4999.5}', (101.5, "a", None)),
        (b'{"id": "a", "time": "noon"}', (100, "a", "bad time")),
        (b'{"id": "a", "time": NaN}', (100, "a", "bad time")),
        (b'{"id": "a", "time": 5000000}', (100, "a", "bad time")),
        (b'{"id": "a"', (100, '{"id": "a"', "bad trigger")),
        (b"{}", (102, None, None)),
        pytest.param(b"x" * 5000, (100, "x" * 256, "bad trigger"), id="oversized"),
    ],
)
def test_payload_is_parsed_into_timestamp_id_and_fault(payload, expected):
    request = parse_trigger(payload, delay_s=2, now_s=100, now_unix_s=5000)
    assert (request.timestamp_s, request.id, request.fault_reason) == expected


@given(st.binary() | st.floats().map(lambda unix_s: json.dumps({"time": unix_s}).encode()))
def test_any_payload_produces_a_bounded_timestamp(payload):
    assert -5000 <= parse_trigger(payload, delay_s=2, now_s=100, now_unix_s=5000).timestamp_s <= 162


@pytest.mark.parametrize(
    ("payload", "expected"),
    [(b"a", (100, "late")), (b'{"id": "a"}', (100, "late")), (b'{"id": "a", "time": 4999}', (101, None))],
)
def test_delayed_trigger_is_late_unless_it_has_a_time(payload, expected):
    request = parse_trigger(payload, delay_s=2, now_s=100, now_unix_s=5000, is_delayed=True)
    assert (request.timestamp_s, request.fault_reason) == expected
