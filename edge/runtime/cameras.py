"""Opens a rig's live or simulated cameras, and reads frame sets from them at a limited rate."""

import functools
import logging
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from edge.config.rig import ClassificationRig, DetectionRig, Rig
from edge.imaging.image_io import Size
from edge.imaging.preprocessing import Preprocessor, create_preprocessors
from edge.video.camera_group import CameraGroup
from edge.video.codecs import CodecFactory
from edge.video.frame_set import FrameSet
from edge.video.hardware_decoder import create_codec_factory
from edge.video.packets import PacketSource
from edge.video.reconnect import LoginBackoff
from edge.video.sources import read_camera_packets

logger = logging.getLogger(__name__)

STATUS_INTERVAL_S = 0.2  # The timeout of each wait in a live loop, so that camera status stays current.
MAX_CATCH_UP_FRACTION = 0.25  # Of a tick interval.


@contextmanager
def open_sources(rig: Rig) -> Iterator[Mapping[str, PacketSource]]:
    """Yield the packet source of each camera, by camera id. For a simulated rig, this runs the simulator."""
    if isinstance(rig, DetectionRig) and rig.is_simulated:
        from edge.simulation.streams import open_simulated_sources  # Avoids importing the simulator in other runs.

        with open_simulated_sources(rig) as sources:
            yield sources
    else:
        yield {camera.id: functools.partial(read_camera_packets, camera) for camera in rig.cameras}


@contextmanager
def open_cameras(
    rig: DetectionRig | ClassificationRig,
    preprocessors: Mapping[str, Preprocessor] | None = None,
    deadline_s: float | None = None,
    input_size: Size | None = None,
    login_backoffs: Mapping[str, LoginBackoff] | None = None,
) -> Iterator[CameraGroup]:
    """Connect to the cameras of `rig`, and wait for their streams to start.

    Args:
        rig: The rig.
        preprocessors: The preprocessor of each camera; None for those that the rig defines.
        deadline_s: The response deadline. Required for `CameraGroup.get_frame_set_at`.
        input_size: The network's input size. Enables hardware decoding and scaling, subject to `rig.decoder`.
        login_backoffs: See `CameraGroup`.
    """
    preprocessors = preprocessors or create_preprocessors(rig)
    codec_factories = _create_codec_factories(rig, preprocessors, input_size) if input_size else None
    with (
        open_sources(rig) as sources,
        CameraGroup(sources, preprocessors, deadline_s, codec_factories, login_backoffs) as cameras,
    ):
        cameras.wait_for_start()
        yield cameras


def _create_codec_factories(
    rig: Rig, preprocessors: Mapping[str, Preprocessor], input_size: Size
) -> dict[str, CodecFactory]:
    factories = {}
    for camera_id, preprocessor in preprocessors.items():
        compute_decode_size = functools.partial(preprocessor.compute_decode_size, target_size=input_size)
        factories[camera_id] = create_codec_factory(rig.decoder, camera_id, compute_decode_size)
    return factories


def iter_frame_sets(cameras: CameraGroup, rate_hz: float) -> Iterator[FrameSet | None]:
    """Yield at most `rate_hz` frame sets per second, and None whenever a wait of `STATUS_INTERVAL_S` produces none."""
    next_tick_s = time.monotonic()
    while True:
        remaining_s = max(next_tick_s - time.monotonic(), 0)
        time.sleep(min(remaining_s, STATUS_INTERVAL_S))
        is_due = time.monotonic() >= next_tick_s
        frame_set = cameras.wait_for_frame_set(STATUS_INTERVAL_S) if is_due else None
        if frame_set:
            # A late tick shortens the next interval slightly, so that a stream at exactly `rate_hz` loses no frames.
            interval_start_s = max(next_tick_s, time.monotonic() - MAX_CATCH_UP_FRACTION / rate_hz)
            next_tick_s = interval_start_s + 1 / rate_hz
        yield frame_set


def log_frame_statistics(cameras: CameraGroup, view_count: int, tick_count: int) -> None:
    """Log how many frames were received and decoded, and how many views were encoded, during a run."""
    decoded_count, received_count = cameras.get_frame_counts()
    logger.info(
        "Decoded %d of %d frames, and encoded %d views in %d ticks.",
        decoded_count,
        received_count,
        view_count,
        tick_count,
    )
