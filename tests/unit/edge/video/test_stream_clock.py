"""Clock offset estimation and latency monitoring, on synthetic capture and arrival times."""

import threading
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge.video.clock import StreamClock, compute_reference_delay
from edge.video.latency_monitor import LatencyMonitor
from edge.video.packets import Packet, StreamFormat

UNIX_OFFSET_S = 1.8e9  # the wall clock minus the monotonic clock
PTS_OFFSET_S = 500  # the stream's timestamps minus the monotonic clock
TRUE_OFFSET_S = -PTS_OFFSET_S
CAPTURE_TIMES_S = np.arange(50) / 25


def create_clock(capture_times_s, arrival_times_s, has_parser_delay=False, sender_error_s=None, is_trusted=False):
    """Return a clock that has received these packets, with sender reports unless `sender_error_s` is None."""
    clock = StreamClock()
    stream_format = StreamFormat("h264", has_parser_delay=has_parser_delay)
    for capture_s, arrival_s in zip(capture_times_s, arrival_times_s, strict=False):
        sender_unix_s = None if sender_error_s is None else UNIX_OFFSET_S + capture_s + sender_error_s
        packet = Packet(stream_format, b"", capture_s + PTS_OFFSET_S, False, sender_unix_s, False, is_trusted)
        clock.update(packet, arrival_s, UNIX_OFFSET_S + arrival_s)
    return clock


def create_delayed_state(delay_s, sender_error_s=None):
    return create_clock(CAPTURE_TIMES_S, CAPTURE_TIMES_S + delay_s, sender_error_s=sender_error_s).get_state()


def compute_offset_errors(cameras, is_trusted=False):
    """Return the error of each camera's offset in a rig. `cameras` are (latency_s, sender_error_s) pairs."""
    clocks = [
        create_clock(CAPTURE_TIMES_S, CAPTURE_TIMES_S + latency_s, sender_error_s=error_s, is_trusted=is_trusted)
        for latency_s, error_s in cameras
    ]
    reference_delay_s = compute_reference_delay([clock.get_state().reported_delay_s for clock in clocks])
    for clock in clocks:
        clock.set_reference_delay(reference_delay_s)
    return [clock.get_state().offset_s - TRUE_OFFSET_S for clock in clocks]


class InterleavingProxy(SimpleNamespace):
    """Proxy for `target` that starts `thread` when `attribute_name` is first read, and lets it run until it blocks."""

    def __getattr__(self, name):
        if name == self.attribute_name and self.thread.ident is None:
            self.thread.start()
            self.thread.join(0.05)
        return getattr(self.target, name)


@given(seed=st.integers(0, 1000), has_parser_delay=st.booleans())
def test_earliest_arrivals_give_the_offset_for_irregular_frame_intervals(seed, has_parser_delay):
    rng = np.random.default_rng(seed)
    capture_times_s = np.cumsum(rng.choice([0.2, 0.4], 100))
    arrival_times_s = capture_times_s + rng.exponential(0.01, 100)
    if has_parser_delay:
        arrival_times_s = arrival_times_s[1:]
    state = create_clock(capture_times_s, arrival_times_s, has_parser_delay).get_state()
    assert state.is_stable
    assert state.offset_s == pytest.approx(TRUE_OFFSET_S, abs=0.01)


@pytest.mark.parametrize(("sender_error_s", "expected_error_s"), [(0, 0), (3e8, 0.2), (-3600, 0.2), (1, 0.2)])
def test_sender_reports_are_used_only_if_plausible(sender_error_s, expected_error_s):
    assert compute_offset_errors([(0.2, sender_error_s)]) == pytest.approx([expected_error_s], abs=0.001)


@given(
    latency_s=st.floats(0, 0.4),
    sender_errors_s=st.lists(st.none() | st.floats(-0.7, 0.7), min_size=2, max_size=4),
)
def test_cameras_with_equal_latency_are_aligned_for_any_clock_errors(latency_s, sender_errors_s):
    assert np.ptp(compute_offset_errors([(latency_s, error_s) for error_s in sender_errors_s])) < 0.1001


@pytest.mark.parametrize("sender_error_s", [-0.2, -0.35, -0.45, -3600, None])
def test_camera_with_a_slow_clock_takes_its_latency_from_the_synchronized_ones(sender_error_s):
    assert compute_offset_errors([(0.05, 0), (0.05, 0), (0.05, sender_error_s)]) == pytest.approx([0] * 3, abs=0.001)


def test_only_plausible_clock_of_a_rig_is_not_the_reference():
    assert compute_offset_errors([(0, -0.45), (0, None), (0, -3600)]) == pytest.approx([0] * 3, abs=0.001)


def test_trusted_clock_is_used_despite_a_higher_latency():
    assert compute_offset_errors([(0.05, 0), (0.4, 0)], is_trusted=True) == pytest.approx([0, 0], abs=0.001)


def test_clock_is_unstable_during_a_burst_of_buffered_packets():
    capture_times_s = np.arange(100) / 25
    arrival_times_s = np.maximum(capture_times_s, 2 + capture_times_s / 4)  # a 2 s backlog, sent at 4x real time
    assert not create_clock(capture_times_s[:60], arrival_times_s).get_state().is_stable
    state = create_clock(capture_times_s, arrival_times_s).get_state()
    assert state.is_stable
    assert state.offset_s == pytest.approx(TRUE_OFFSET_S, abs=0.001)


def test_newest_frame_is_timed_correctly_if_timestamps_run_fast():
    arrival_times_s = np.arange(125) / 25
    state = create_clock(arrival_times_s * 25 / 15, arrival_times_s).get_state()
    assert state.is_stable
    assert state.newest_pts_s + state.offset_s == pytest.approx(arrival_times_s[-1], abs=0.001)


@pytest.mark.parametrize(("frame_order", "is_jump"), [([0, 1, 2, 3], True), ([3, 1, 0, 2], False)])
def test_small_backward_step_is_a_jump_only_without_b_frames(frame_order, is_jump):
    capture_times_s = (np.arange(0, 40, 4)[:, None] + frame_order).ravel() / 10
    clock = create_clock(capture_times_s, np.arange(40) / 10)
    assert clock.is_backward_jump(Packet(StreamFormat("h264"), b"", PTS_OFFSET_S + 3.7, False)) == is_jump


def test_damaged_packet_that_spans_a_gap_does_not_change_the_offset():
    stream_format = StreamFormat("h264", has_parser_delay=True)
    clock = create_clock(CAPTURE_TIMES_S, CAPTURE_TIMES_S + 0.04, has_parser_delay=True)
    clock.update(Packet(stream_format, b"", PTS_OFFSET_S + 5, False, is_damaged=True), 5.04, UNIX_OFFSET_S)
    clock.update(Packet(stream_format, b"", PTS_OFFSET_S + 5.04, False), 5.08, UNIX_OFFSET_S)
    assert clock.get_state().offset_s == pytest.approx(TRUE_OFFSET_S, abs=0.001)


def test_offset_follows_clock_drift():
    capture_times_s = np.arange(0, 3600, 0.5)
    state = create_clock(capture_times_s, capture_times_s * 1.0001).get_state()
    assert state.offset_s == pytest.approx(TRUE_OFFSET_S + 0.36, abs=0.001)


def test_clock_state_is_never_read_during_an_update():
    clock = create_clock(CAPTURE_TIMES_S, CAPTURE_TIMES_S)
    states = []
    tick_thread = threading.Thread(target=lambda: states.append(clock.get_state()))
    # `is_damaged` is read after the newest timestamp has been updated, and before the offset is.
    packet = Packet(StreamFormat("h264"), b"", PTS_OFFSET_S + 1000, False)
    clock.update(InterleavingProxy(target=packet, attribute_name="is_damaged", thread=tick_thread), 2, UNIX_OFFSET_S)
    tick_thread.join()
    assert states == [clock.get_state()]


def test_latency_persists_across_connections_until_the_stream_catches_up():
    monitor = LatencyMonitor()
    on_time_state = create_delayed_state(0, sender_error_s=-3600)
    late_state = create_delayed_state(12, sender_error_s=-3600)
    outlier_state = create_delayed_state(-3, sender_error_s=-3600)
    state_without_reports = create_delayed_state(0)
    assert not monitor.check_latency(late_state, are_clocks_synchronized=True)

    for state in (on_time_state, on_time_state, outlier_state):
        monitor.record_on_time_packet(state)
    monitor.record_latency_timeout()
    assert monitor.check_latency(state_without_reports, are_clocks_synchronized=False)
    assert monitor.check_latency(late_state, are_clocks_synchronized=False)

    assert not monitor.check_latency(on_time_state, are_clocks_synchronized=False)
    assert not monitor.check_latency(late_state, are_clocks_synchronized=False)


def create_late_monitor(has_baseline):
    """Return a monitor of a stream that is 2 s late, and the error of that camera's clock."""
    monitor = LatencyMonitor()
    sender_error_s = -3600 if has_baseline else 0
    if has_baseline:
        monitor.record_on_time_packet(create_delayed_state(0, sender_error_s))
        monitor.record_latency_timeout()
    assert monitor.check_latency(create_delayed_state(2, sender_error_s), are_clocks_synchronized=True)
    return monitor, sender_error_s


@pytest.mark.parametrize("has_baseline", [True, False])
def test_late_stream_stays_masked_until_its_whole_backlog_has_arrived(has_baseline):
    monitor, sender_error_s = create_late_monitor(has_baseline)
    delays_s = (1, 0.69, 0.4, 0.15, 0.09)
    states = [create_delayed_state(delay_s, sender_error_s)._replace(last_arrival_s=10) for delay_s in delays_s]
    assert [monitor.check_latency(state, are_clocks_synchronized=True) for state in states] == [True] * 4 + [False]


@pytest.mark.parametrize("has_baseline", [True, False])
def test_clock_drift_during_a_long_delay_does_not_leave_a_camera_masked(has_baseline):
    monitor, sender_error_s = create_late_monitor(has_baseline)
    drifted_state = create_delayed_state(0, sender_error_s - 0.3)._replace(last_arrival_s=3600)
    assert not monitor.check_latency(drifted_state, are_clocks_synchronized=True)


def test_camera_with_a_slow_clock_is_unmasked_when_it_returns_to_its_baseline():
    monitor = LatencyMonitor()
    on_time_state = create_delayed_state(0, sender_error_s=-0.4)
    monitor.record_on_time_packet(on_time_state)
    monitor.record_latency_timeout()
    assert monitor.check_latency(create_delayed_state(2, sender_error_s=-0.4), are_clocks_synchronized=True)
    assert not monitor.check_latency(on_time_state._replace(last_arrival_s=10), are_clocks_synchronized=True)


def test_step_of_the_host_clock_does_not_leave_a_camera_masked():
    monitor = LatencyMonitor()
    state = create_delayed_state(0, sender_error_s=-2)
    assert monitor.check_latency(state, are_clocks_synchronized=True)  # until the other cameras have sent a packet
    assert not monitor.check_latency(state, are_clocks_synchronized=False)


def test_latency_timeout_is_not_lost_during_a_concurrent_check():
    monitor = LatencyMonitor()
    monitor.record_on_time_packet(create_delayed_state(0, sender_error_s=-3600))
    late_state = create_delayed_state(12, sender_error_s=-3600)
    reader_thread = threading.Thread(target=monitor.record_latency_timeout)
    # `uses_sender_reports` is read after the baseline has been read, and before it is cleared.
    proxy = InterleavingProxy(target=late_state, attribute_name="uses_sender_reports", thread=reader_thread)
    monitor.check_latency(proxy, are_clocks_synchronized=False)
    reader_thread.join()
    assert monitor.check_latency(late_state, are_clocks_synchronized=False)
