"""Selection of tick timestamps and frames, on synthetic capture times."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge.video.synchronizer import MAX_SKEW_S, STALL_TIMEOUT_S, FrameSynchronizer, find_nearest_frame

DURATION_S = 5
WARMUP_S = 1


def simulate_ticks(capture_times_s, delays_s, poll_interval_s=0.01):
    """Poll a synchronizer while frames arrive `delays_s` after capture. Return (poll time, alignment) pairs."""
    synchronizer = FrameSynchronizer()
    ticks = []
    for now_s in np.arange(0, DURATION_S, poll_interval_s):
        received = {}
        for camera_id, times_s in capture_times_s.items():
            received_times_s = times_s[times_s + delays_s.get(camera_id, 0) <= now_s]
            if len(received_times_s):
                received[camera_id] = received_times_s
        alignment = synchronizer.align_frames(received, now_s)
        if alignment and now_s > WARMUP_S:
            ticks.append((now_s, alignment))
    return ticks


@given(seed=st.integers(0, 1000))
def test_timestamps_increase_and_frames_are_close_for_any_rates_and_delays(seed):
    rng = np.random.default_rng(seed)
    capture_times_s = {camera_id: np.arange(rng.random(), DURATION_S, 1 / rng.uniform(4, 30)) for camera_id in "ABCD"}
    capture_times_s["D"] = capture_times_s["D"][: rng.integers(1, 60)]
    delays_s = {camera_id: rng.uniform(0, 0.3) for camera_id in "BCD"}
    ticks = simulate_ticks(capture_times_s, delays_s, poll_interval_s=0.02)
    assert len(ticks) > 8
    assert np.diff([alignment.timestamp_s for _, alignment in ticks]).min() > 0
    for now_s, alignment in ticks:
        assert 0 <= now_s - alignment.timestamp_s < 1
        for camera_id, frame_index in alignment.frame_indices.items():
            assert abs(capture_times_s[camera_id][frame_index] - alignment.timestamp_s) <= MAX_SKEW_S


@given(
    skews_s=st.lists(st.floats(0, 0.05), min_size=3, max_size=3),
    latencies_s=st.lists(st.floats(0, 0.08), min_size=3, max_size=3),
)
def test_simultaneous_frames_at_irregular_intervals_produce_exactly_one_tick(skews_s, latencies_s):
    trigger_times_s = np.cumsum([0.2, 0.4, 0.4] * 4)
    capture_times_s = {}
    delays_s = {}
    for camera_id, skew_s, latency_s in zip("ABC", skews_s, latencies_s, strict=True):
        capture_times_s[camera_id] = trigger_times_s + skew_s
        delays_s[camera_id] = max(latency_s - skew_s, 0)
    ticks = simulate_ticks(capture_times_s, delays_s)
    frame_indices = [alignment.frame_indices for _, alignment in ticks if alignment.timestamp_s > 1.3]
    assert frame_indices == [dict.fromkeys("ABC", frame_index) for frame_index in range(4, 12)]


def test_cameras_with_different_rates_and_delays_contribute_their_nearest_frames():
    capture_times_s = {"A": np.arange(0, DURATION_S, 1 / 25), "B": np.arange(0.013, DURATION_S, 1 / 15)}
    ticks = simulate_ticks(capture_times_s, {"B": 0.3}, poll_interval_s=0.1)
    assert len(ticks) >= 38
    for _, alignment in ticks:
        for camera_id, times_s in capture_times_s.items():
            assert alignment.frame_indices[camera_id] == np.abs(times_s - alignment.timestamp_s).argmin()


@pytest.mark.parametrize(
    ("frame_rates", "poll_interval_s"), [((1, 1, 1), 0.02), ((2, 2, 2), 0.5), ((4, 4, 4), 0.5), ((5, 5, 2), 0.02)]
)
@pytest.mark.parametrize("seed", range(3))
def test_every_slow_camera_is_used_at_any_phase(frame_rates, poll_interval_s, seed):
    rng = np.random.default_rng(seed)
    intervals_s = {camera_id: 1 / fps for camera_id, fps in zip("ABC", frame_rates, strict=True)}
    capture_times_s = {
        camera_id: np.arange(rng.random() * interval_s, DURATION_S, interval_s)
        for camera_id, interval_s in intervals_s.items()
    }
    ticks = simulate_ticks(capture_times_s, intervals_s, poll_interval_s)  # the parser delays a frame by one interval
    assert {camera_id for now_s, alignment in ticks if now_s > 2.4 for camera_id in alignment.frame_indices} == set(
        "ABC"
    )


def test_slow_consumer_receives_the_newest_frames():
    capture_times_s = dict.fromkeys("AB", np.arange(0, DURATION_S, 0.04))
    ticks = simulate_ticks(capture_times_s, {}, poll_interval_s=0.5)
    assert max(now_s - alignment.timestamp_s for now_s, alignment in ticks) <= 0.041


@pytest.mark.parametrize(("end_s", "delay_s"), [(2, 0), (DURATION_S, 2)], ids=["stalled", "late"])
def test_stalled_or_late_camera_does_not_block_the_others(end_s, delay_s):
    capture_times_s = {"A": np.arange(0, DURATION_S, 0.04), "B": np.arange(0, end_s, 0.04)}
    ticks = simulate_ticks(capture_times_s, {"B": delay_s})
    assert np.diff([now_s for now_s, _ in ticks]).max() <= STALL_TIMEOUT_S + 0.06
    later_alignments = [alignment for _, alignment in ticks if alignment.timestamp_s > 2 + MAX_SKEW_S]
    assert {tuple(alignment.frame_indices) for alignment in later_alignments} == {("A",)}


@given(phases_s=st.lists(st.floats(0, 0.03), min_size=2, max_size=7))
def test_unsynchronized_cameras_contribute_their_newest_frames(phases_s):
    capture_times_s = {f"C{index}": np.arange(10) / 25 + phase_s for index, phase_s in enumerate(phases_s)}
    alignment = FrameSynchronizer().align_frames(capture_times_s, now_s=0.4)
    assert alignment.frame_indices == dict.fromkeys(capture_times_s, 9)


@pytest.mark.parametrize(
    ("timestamp_s", "expected_index"),
    [(1.05, 1), (1.09, 2), (1.11, None), (0.85, None)],
    ids=["between frames", "just after the newest", "nearer frame pending", "before the oldest"],
)
def test_nearest_frame_is_returned_only_if_it_is_close_and_final(timestamp_s, expected_index):
    assert find_nearest_frame(np.array([1, 1.04, 1.08]), timestamp_s) == expected_index
