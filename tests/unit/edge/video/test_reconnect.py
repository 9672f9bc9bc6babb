"""The delays between connection attempts, on a simulated clock."""

import time
from types import SimpleNamespace

import numpy as np
import pytest

from edge.imaging.preprocessing import Preprocessor
from edge.video import reconnect
from edge.video.camera_group import CameraGroup
from edge.video.packets import Packet, StreamFormat
from edge.video.reconnect import MAX_RETRY_DELAY_S, LoginBackoff, ReconnectingReader
from edge.video.sources import SourceError, SourceFault


def simulate_attempts(monkeypatch, faults):
    """Run one attempt for each of `faults`, where None is a success. Return their intervals and failure reasons."""
    clock = SimpleNamespace(now_s=0.0)
    attempt_times_s = []
    failure_reasons = []

    def read_packets(open_timeout_s):
        fault = faults[len(attempt_times_s)]
        attempt_times_s.append(clock.now_s)
        if fault:
            raise SourceError("401", fault)
        yield Packet(StreamFormat("h264"), b"", 0, True)

    def advance_clock(duration_s):
        clock.now_s += duration_s

    monkeypatch.setattr(reconnect, "time", SimpleNamespace(monotonic=lambda: clock.now_s))
    stop_event = SimpleNamespace(is_set=lambda: len(attempt_times_s) == len(faults), wait=advance_clock)
    reader = ReconnectingReader(
        read_packets, lambda packets: "ended", lambda: failure_reasons.append(reader.failure_reason), stop_event
    )
    reader.run_short_timeout_loop()
    return np.diff(attempt_times_s), failure_reasons


def test_rejected_login_backs_off_beyond_the_lockout_and_reports_the_delay(monkeypatch):
    intervals_s, failure_reasons = simulate_attempts(monkeypatch, [SourceFault.WRONG_LOGIN] * 5)
    assert intervals_s == pytest.approx([30, 300, 1860, 1860], abs=MAX_RETRY_DELAY_S)
    assert "lockout" in failure_reasons[1]
    assert "delayed by 300 s" in failure_reasons[1]


def test_only_a_successful_login_resets_the_backoff(monkeypatch):
    wrong_login = SourceFault.WRONG_LOGIN
    faults = [wrong_login, SourceFault.UNREACHABLE, wrong_login, None, wrong_login, None]
    intervals_s, _ = simulate_attempts(monkeypatch, faults)
    assert intervals_s == pytest.approx([30, 0, 300, 0, 30], abs=MAX_RETRY_DELAY_S)


def test_backoff_continues_in_a_later_camera_group():
    backoff = LoginBackoff()
    reason = backoff.record_rejection(SourceError("401"), time.monotonic())
    attempts = []
    with CameraGroup({"C1": attempts.append}, {"C1": Preprocessor()}, login_backoffs={"C1": backoff}) as cameras:
        assert cameras.get_fault_reasons() == {"C1": reason}
    assert attempts == []
