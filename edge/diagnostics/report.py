"""The report of `edge.check`: faults, which prevent a rig from working, and advice, which does not.

The models' field names are the keys of the `--json` output.
"""

import math
import os
import shlex
from collections.abc import Mapping

import numpy as np
from pydantic import BaseModel

from edge.config.regions import LINE_BAND_HALF_WIDTH_M
from edge.config.rig import ClassificationRig, DetectionRig, DraftRig
from edge.diagnostics.probes import StreamInfo
from edge.geometry.camera_model import Calibration
from edge.geometry.floor import Floor
from edge.geometry.visibility import compute_person_heights
from edge.imaging.image_io import get_image_size
from edge.video.clock import compute_reference_delay, should_use_sender_reports
from edge.video.frame_rates import LOW_FRAME_RATE_REASON, FrameTiming, find_slow_cameras
from edge.video.sources import SourceError, SourceFault

OK_STATE = "ok"
ASPECT_MISMATCH_STATE = "wrong shape"
LOW_FRAME_RATE_STATE = "low frame rate"
REMEDY_BY_FAULT = {
    SourceFault.UNREACHABLE: "check the host and port in its url, the network cable, and that RTSP is enabled",
    SourceFault.UNTRUSTED_CERTIFICATE: "for a private certificate authority, set its tls.ca instead",
    SourceFault.WRONG_LOGIN: "check its username and password",
    SourceFault.WRONG_PATH: "check the path in its url against the camera's manual",
    SourceFault.NO_VIDEO: "use an H.264, H.265 or MJPEG stream, with a keyframe every second",
}

# Thresholds for advice.
MIN_FPS = 4.5
MAX_KEYFRAME_INTERVAL_S = 2.5
MIN_PERSON_HEIGHT_PX = 24
SUFFICIENT_PERSON_HEIGHT_PX = 64
SUFFICIENT_WIDTH_PX = 1280
MAX_DECODE_CPU_FRACTION = 0.5

PERSON_HEIGHT_PERCENTILES = (10, 50)


class CameraReport(BaseModel):
    """Diagnosis of one camera. The measurements are None if its stream could not be read.

    Attributes:
        state: "ok", "wrong shape", "low frame rate", or the value of a `SourceFault`.
        detail: The cause of the fault, and its remedy.
        keyframe_s: The longest interval between keyframes.
        clock: The source of capture times: "camera" (RTCP sender reports) or "arrival".
        clock_skew_s: The camera's clock minus the host's, minus the minimum delay of its frames.
        person_px: A person's image height: the 10th percentile and the median over the visible floor.
        cores: CPU cores required to decode every frame.
    """

    id: str
    state: str = OK_STATE
    detail: str | None = None
    codec: str | None = None
    size: tuple[int, int] | None = None
    fps: float | None = None
    keyframe_s: float | None = None
    clock: str | None = None
    clock_skew_s: float | None = None
    person_px: tuple[int, int] | None = None
    cores: float | None = None
    advice: list[str] = []

    def format_lines(self) -> list[str]:
        """Return the lines of the text report for this camera."""
        lines = []
        if self.state != OK_STATE:
            lines.append(f"{self.id}: FAULT, {self.state}: {self.detail}.")
        if self.size:
            width, height = self.size
            keyframes = f"a keyframe every {self.keyframe_s:g} s" if self.keyframe_s else "no second keyframe"
            skew = "" if self.clock_skew_s is None else f" (clock skew {self.clock_skew_s:+.2f} s)"
            summary = (
                f"{self.id}: {self.codec} {width}x{height} at {self.fps:g} fps, {keyframes}, "
                f"timed by {self.clock}{skew}, {self.cores:.2f} cores"
            )
            if self.person_px:
                distant_height_px, median_height_px = self.person_px
                summary += f"; person height {median_height_px} px (median), {distant_height_px} px (distant)"
            lines.append(summary)
        return lines + [f"  Advice: {advice}" for advice in self.advice]


class DiagnosticReport(BaseModel):
    """Diagnosis of a rig.

    Attributes:
        ok: True if neither a camera nor the broker has a fault.
        broker: "ok", or the broker's error.
        cores: CPU cores required to decode every frame of every camera.
    """

    ok: bool
    cameras: list[CameraReport]
    broker: str
    cores: float
    advice: list[str]

    def format_text(self) -> str:
        """Return the report as human-readable text."""
        lines = [line for camera in self.cameras for line in camera.format_lines()]
        lines.append(f"Broker: {self.broker}" if self.broker == OK_STATE else f"Broker: FAULT: it {self.broker}.")
        lines.append(f"Decoding every frame takes {self.cores:.2f} of {os.cpu_count()} cores.")
        lines += [f"Advice: {advice}" for advice in self.advice]
        return "\n".join(lines)


def build_report(
    rig: DetectionRig | ClassificationRig | DraftRig,
    probe_results: Mapping[str, StreamInfo | SourceError],
    broker_error: str | None,
) -> DiagnosticReport:
    """Build the report for `rig` from the results of `run_probes`."""
    streams = {camera_id: result for camera_id, result in probe_results.items() if isinstance(result, StreamInfo)}
    reference_delay_s = compute_reference_delay([stream.clock_state.reported_delay_s for stream in streams.values()])
    if isinstance(rig, ClassificationRig):
        cameras = [
            _build_camera_report(camera.id, probe_results[camera.id], reference_delay_s, None, None)
            for camera in rig.cameras
        ]
    else:
        cameras = [
            _build_camera_report(camera.id, probe_results[camera.id], reference_delay_s, camera.calibration, rig.floor)
            for camera in rig.cameras
        ]
    slow_camera_ids = _find_slow_cameras(rig, streams)
    for camera in cameras:
        if camera.id in slow_camera_ids and camera.state == OK_STATE:
            camera.state = LOW_FRAME_RATE_STATE
            camera.detail = LOW_FRAME_RATE_REASON
    decode_cores = round(sum(camera.cores or 0 for camera in cameras), 3)
    advice = []
    if decode_cores > MAX_DECODE_CPU_FRACTION * (os.cpu_count() or 1):
        advice.append("Decoding leaves little CPU for inference. Use the cameras' sub streams, or a lower frame rate.")
    if isinstance(rig, DraftRig):
        advice.append(_describe_missing_settings(rig))
    if isinstance(rig, DetectionRig):
        advice += _describe_blind_lines(rig)
    return DiagnosticReport(
        ok=not broker_error and all(camera.state == OK_STATE for camera in cameras),
        cameras=cameras,
        broker=broker_error or OK_STATE,
        cores=decode_cores,
        advice=advice,
    )


def _find_slow_cameras(
    rig: DetectionRig | ClassificationRig | DraftRig, streams: Mapping[str, StreamInfo]
) -> list[str]:
    """Return the ids of the cameras that a run would mask for their frame rate."""
    timings = {
        camera_id: FrameTiming(1 / stream.fps, stream.clock_state.has_parser_delay + stream.reorder_depth)
        for camera_id, stream in streams.items()
    }
    trigger = rig.trigger if isinstance(rig, ClassificationRig) else None
    return find_slow_cameras(timings, trigger.deadline_s if trigger else None)


def _describe_missing_settings(rig: DraftRig) -> str:
    missing_settings = ["`floor`"] if rig.floor is None else []
    missing_settings += [f"{camera.id}'s calibration" for camera in rig.cameras if not camera.calibration]
    command = f"python -m edge.calibrate --rig {shlex.quote(rig.source)}"
    return f"The rig file still needs {', '.join(missing_settings)}: {command}"


def _describe_blind_lines(rig: DetectionRig) -> list[str]:
    advice = []
    for line in rig.lines:
        if blind_sides := line.find_blind_sides(rig.floor, rig.calibrations):
            advice.append(
                f"Line {line.name} lacks {LINE_BAND_HALF_WIDTH_M} m of floor in view on its "
                f"{' and '.join(blind_sides)} side, so crossings will be missed. Move it, or extend floor.area."
            )
    return advice


def _build_camera_report(
    camera_id: str,
    probe_result: StreamInfo | SourceError,
    reference_delay_s: float,
    calibration: Calibration | None,
    floor: Floor | None,
) -> CameraReport:
    if isinstance(probe_result, SourceError):
        fault = probe_result.fault
        return CameraReport(id=camera_id, state=fault.value, detail=f"{probe_result}; {REMEDY_BY_FAULT[fault]}")
    width, height = get_image_size(probe_result.image)
    reported_delay_s = probe_result.clock_state.reported_delay_s
    is_clock_trusted = probe_result.clock_state.is_clock_trusted
    uses_sender_reports = should_use_sender_reports(reported_delay_s, reference_delay_s, is_clock_trusted)
    report = CameraReport(
        id=camera_id,
        codec=probe_result.codec,
        size=(width, height),
        fps=round(probe_result.fps, 1),
        keyframe_s=probe_result.keyframe_interval_s and round(probe_result.keyframe_interval_s, 2),
        clock="camera" if uses_sender_reports else "arrival",
        clock_skew_s=round(-reported_delay_s, 3) if math.isfinite(reported_delay_s) else None,
        cores=round(probe_result.decode_cores, 3),
    )
    mismatch = calibration.describe_aspect_mismatch((width, height)) if calibration else None
    if mismatch:
        report.state = ASPECT_MISMATCH_STATE
        report.detail = mismatch
    elif calibration and floor:
        report.person_px = _measure_person_height(calibration, floor, height)
    report.advice = _collect_camera_advice(probe_result, report)
    return report


def _measure_person_height(calibration: Calibration, floor: Floor, image_height_px: int) -> tuple[int, int] | None:
    """Return the `PERSON_HEIGHT_PERCENTILES` of a person's height in pixels, or None if no floor is in view."""
    height_fractions = compute_person_heights(calibration, floor)
    if not np.isfinite(height_fractions).any():
        return None
    distant_height_px, median_height_px = image_height_px * np.nanpercentile(
        height_fractions, PERSON_HEIGHT_PERCENTILES
    )
    return round(distant_height_px), round(median_height_px)


def _collect_camera_advice(stream: StreamInfo, report: CameraReport) -> list[str]:
    width, _ = get_image_size(stream.image)
    distant_height_px = report.person_px[0] if report.person_px else None
    advice = []
    if stream.fps < MIN_FPS:
        advice.append("Set the frame rate to 10 fps or more; otherwise the views of a moving object differ in time.")
    if stream.keyframe_interval_s is None or stream.keyframe_interval_s > MAX_KEYFRAME_INTERVAL_S:
        advice.append("Set a keyframe every second, and disable any smart codec; otherwise resuming decoding is slow.")
    if stream.reorder_depth > 0:
        advice.append("Disable B-frames, which delay every frame.")
    if report.clock_skew_s is not None and report.clock == "arrival":
        advice.append(
            "The camera's clock is offset, or its frames are late. Use the same NTP server as this host; "
            "if it already does, set `synchronized_clock: true` on this camera."
        )
    if distant_height_px is not None and distant_height_px < MIN_PERSON_HEIGHT_PX:
        advice.append(
            "Distant people are too small to detect. Use a higher resolution, or cover that region with another camera."
        )
    if width > SUFFICIENT_WIDTH_PX and (distant_height_px is None or distant_height_px > SUFFICIENT_PERSON_HEIGHT_PX):
        advice.append("A sub stream of half the width is sufficient, and takes a quarter of the decoding time.")
    return advice
