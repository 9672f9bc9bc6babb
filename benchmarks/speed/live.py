"""The CPU load, latency and accuracy of `edge.run` on seven live H.264 streams, from MediaMTX to an MQTT subscriber."""

import re
import socket
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np

from benchmarks.scenes import PLAZA_RIG, copy_writable
from benchmarks.speed.process_stats import read_cpu_time_s, read_peak_memory_mb
from benchmarks.speed.table import format_row, format_target_row
from benchmarks.speed.workload import FPS, Workload
from edge.config.loading import find_rig_file
from edge.errors import FewviewError
from edge.inference.model_directory import ModelDirectory
from edge.runtime.engine_cache import open_engine
from testing.commands import start_command
from testing.servers import HOST, Subscriber, create_mediamtx, create_mosquitto
from trainer.detection.metrics import DetectionMetrics, compute_moda_difference

WARMUP_S = 8  # for the process to start; not scored
SCORING_INTERVAL_S = 0.1


class OutputStream(NamedTuple):
    """An RTSP connection, and the packets to send over it."""

    container: Any
    stream: Any
    packets: list[av.Packet]


@dataclass(frozen=True)
class LiveRun:
    """The measurements of one process. Times are relative to the first frame, at which the process is started."""

    messages: list[Any]
    arrival_times_s: np.ndarray
    cpu_cores: float
    peak_memory_mb: float
    log_text: str

    @property
    def tick_rate_hz(self) -> float:
        return (self.arrival_times_s > WARMUP_S).sum() / (self.arrival_times_s[-1] - WARMUP_S)

    @property
    def decoded_fraction(self) -> float:
        decoded_count, received_count = map(int, re.findall(r"Decoded (\d+) of (\d+)", self.log_text)[-1])
        return decoded_count / received_count

    def iter_latencies_ms(self, camera_ids: Sequence[str]) -> Iterator[float]:
        """Yield the latency of each frame used, from the send time of the next: only then is its packet demuxed."""
        for message, arrival_time_s in zip(self.messages, self.arrival_times_s, strict=True):
            if arrival_time_s <= WARMUP_S:
                continue
            for camera_id in message["cameras"]:
                phase = camera_ids.index(camera_id) / len(camera_ids)
                frame_index = round(FPS * message["time"] - phase)
                yield 1000 * (arrival_time_s - (frame_index + 1 + phase) / FPS)


def run_benchmark(workload: Workload) -> Iterator[str]:
    """Yield the rows for `edge.run`, for the OpenCV baseline, and for `edge.run` without a decoding penalty."""
    default_run = _run_live(workload, "edge.run")
    opencv_run = _run_live(workload, "benchmarks.speed.opencv")
    runs = {
        "`edge.run`": default_run,
        "OpenCV on all streams, and the same model on all views": opencv_run,
        "`edge.run` with `decoding_price: 0`": _run_live(workload, "edge.run", "decoding_price: 0\n"),
    }
    duration_s = len(workload.frame_labels) / FPS
    mean_size_bytes = np.mean([path.stat().st_size for path in workload.video_paths.values()])
    yield format_row("Bit rate of each stream", f"{8e-6 * mean_size_bytes / duration_s:.1f} Mb/s")

    timestamps_s = np.arange(WARMUP_S, duration_s - 1, SCORING_INTERVAL_S)
    default_metrics = _score_run(workload, default_run, timestamps_s)
    for label, run in runs.items():
        metrics = _score_run(workload, run, timestamps_s)
        clauses = [f"{run.cpu_cores:.2f} cores for {run.tick_rate_hz:.1f} ticks per second, at MODA {metrics.moda:.1f}"]
        if run is not opencv_run:
            clauses.append(f"{run.decoded_fraction:.0%} of frames decoded")
        if run is not default_run:
            clauses.append(f"MODA {compute_moda_difference(metrics, default_metrics, timestamps_s)} from the first")
        yield format_row(label, "; ".join(clauses))

    yield format_target_row("CPU", default_run.cpu_cores, "{:.2f} cores", max_value=1)
    cpu_ratio = default_run.cpu_cores / opencv_run.cpu_cores
    yield format_target_row("CPU, relative to OpenCV", cpu_ratio, "{:.0%}", max_value=0.5)
    median_ms, p99_ms = np.percentile(list(default_run.iter_latencies_ms(workload.rig.camera_ids)), [50, 99])
    yield format_target_row("Latency from the demuxer to the subscriber, median", median_ms, "{:.0f} ms", max_value=60)
    yield format_target_row("Latency, 99th percentile", p99_ms, "{:.0f} ms", max_value=120)
    yield format_target_row("Peak resident memory", default_run.peak_memory_mb, "{:.0f} MB", max_value=500)
    startup_s = default_run.arrival_times_s[0]
    yield format_target_row("Time to the first message, with one-second keyframes", startup_s, "{:.1f} s", max_value=4)


def _score_run(workload: Workload, run: LiveRun, timestamps_s: np.ndarray) -> DetectionMetrics:
    """Score the nearest message at each of `timestamps_s`. Without one nearby, all people count as missed."""
    message_times_s = np.array([message["time"] for message in run.messages])
    mean_send_delay_s = 0.5 / FPS  # from the staggering of the cameras
    metrics = DetectionMetrics()
    for timestamp_s in timestamps_s:
        message = run.messages[np.abs(message_times_s - timestamp_s).argmin()]
        is_matched = abs(message["time"] - timestamp_s) <= SCORING_INTERVAL_S
        positions = [(person["x"], person["y"]) for person in message["detections"]] if is_matched else []
        frame_time_s = (message["time"] if is_matched else timestamp_s) - mean_send_delay_s
        metrics.update(workload.get_true_positions(frame_time_s), np.array(positions))
    return metrics


def _run_live(workload: Workload, module: str, extra_rig_yaml: str = "") -> LiveRun:
    """Stream the videos once, in real time, to `python -m module`."""
    with tempfile.TemporaryDirectory() as temporary_directory, ExitStack() as stack:
        directory = Path(temporary_directory)
        _prepare_model(workload, directory / "model")
        (directory / "rig.yaml").write_text(find_rig_file(PLAZA_RIG).read_text().replace("web: true\n", extra_rig_yaml))
        rtsp_server = stack.enter_context(create_mediamtx(directory))
        broker = stack.enter_context(create_mosquitto(directory))
        subscriber = stack.enter_context(Subscriber(broker.port))
        base_url = f"rtsp://{HOST}:{rtsp_server.port}"
        streams = [
            _open_output_stream(stack, path, f"{base_url}/{camera_id}")
            for camera_id, path in workload.video_paths.items()
        ]
        _disable_nagle_algorithm()

        env = {"CAMERAS": base_url, "MQTT_HOST": HOST, "MQTT_PORT": str(broker.port)}
        arguments = ["--rig", directory / "rig.yaml", "--model", directory / "model"]
        if module == "edge.run":
            arguments += ["--totals", directory / "totals"]
        log_path = directory / "log"
        with log_path.open("w") as log_file, start_command(module, *arguments, env=env, stderr=log_file) as process:
            start_s = time.time()
            warmup_cpu_time_s = 0.0
            for frame_index in range(len(workload.frame_labels)):
                _send_frame(streams, frame_index, start_s)
                if frame_index == WARMUP_S * FPS:
                    warmup_cpu_time_s = read_cpu_time_s(process.pid)
            cpu_cores = (read_cpu_time_s(process.pid) - warmup_cpu_time_s) / (time.time() - start_s - WARMUP_S)
            peak_memory_mb = read_peak_memory_mb(process.pid)

        log_text = log_path.read_text()
        if not subscriber.get_messages():
            raise FewviewError(f"{module} published no detections:\n{log_text}")
        received = zip(subscriber.received, subscriber.arrival_times_s, strict=True)
        arrival_times_s = np.array([time_s for (topic, _), time_s in received if topic.endswith("/detections")])
        messages = [message | {"time": message["time"] - start_s} for message in subscriber.get_messages()]
        return LiveRun(messages, arrival_times_s - start_s, cpu_cores, peak_memory_mb, log_text)


def _prepare_model(workload: Workload, model_directory: Path) -> None:
    """Copy the model, allow it on RTSP streams, and build its engines so that the timed startup does not."""
    model = ModelDirectory(copy_writable(workload.model.path, model_directory), workload.model.manifest)
    ModelDirectory(model.path, model.manifest.model_copy(update={"simulator_only": False})).save_manifest()
    engine, _ = open_engine(model)
    engine.close()


def _open_output_stream(stack: ExitStack, video_path: Path, url: str) -> OutputStream:
    source = stack.enter_context(av.open(str(video_path)))
    container = stack.enter_context(av.open(url, "w", "rtsp", {"rtsp_transport": "tcp"}))
    stream = container.add_stream_from_template(source.streams.video[0])
    container.start_encoding()
    return OutputStream(container, stream, [packet for packet in source.demux(video=0) if packet.size])


def _send_frame(streams: Sequence[OutputStream], frame_index: int, start_s: float) -> None:
    """Send one frame of every camera, at times spread evenly over the frame's interval."""
    for camera_index, (container, stream, packets) in enumerate(streams):
        send_time_s = start_s + (frame_index + camera_index / len(streams)) / FPS
        time.sleep(max(send_time_s - time.time(), 0))
        packets[frame_index].stream = stream
        container.mux(packets[frame_index])


def _disable_nagle_algorithm() -> None:
    """Set TCP_NODELAY on this process's sockets. FFmpeg does not, which delays one frame in five by 40 ms."""
    for descriptor in [int(path.name) for path in Path("/proc/self/fd").iterdir()]:
        with suppress(OSError), socket.fromfd(descriptor, socket.AF_INET, socket.SOCK_STREAM) as connection:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
