"""python -m benchmarks.soak: resource leaks, message age, event loss and recovery times under random faults."""

import json
import shutil
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
import typer
import yaml

from benchmarks.fault_scheduler import (
    ALLOW_ALL_RULE,
    FPS,
    NORMAL_CLIP,
    FaultScheduler,
    SimulatedBroker,
    SimulatedCamera,
    render_clips,
)
from benchmarks.options import DEFAULT_WORK_DIRECTORY, WorkOption
from edge.cli import SeedOption, run_command
from edge.config.loading import find_rig_file, load_detection_rig
from edge.errors import FewviewError
from edge.inference.model_directory import BUNDLED_MODEL_DIRECTORY, ModelDirectory
from testing.clips import ClipPlayer
from testing.commands import parse_json_lines, read_process_status, start_command
from testing.fault_injection import FaultInjectionProxy
from testing.mqtt_proxy import MqttProxy
from testing.servers import (
    HOST,
    Subscriber,
    create_mediamtx,
    create_mosquitto,
    find_free_port,
    wait_until,
    write_mosquitto_acl,
)

RIG_NAME = "wildtrack.yaml"
EVENTS_FILENAME = "events.jsonl"
STARTUP_TIMEOUT_S = 120
REPORT_INTERVAL_COUNT = 6  # the first interval is the warm-up


class ResourceUsage(NamedTuple):
    """One sample of a process's resources."""

    resident_mb: float
    thread_count: int
    open_file_count: int


def main(
    duration_minutes: Annotated[float, typer.Option("--minutes", min=3, help="The duration of the run.")] = 30,
    decoder: Annotated[str, typer.Option(help="The value of the rig's `decoder`.")] = "auto",
    work_directory: WorkOption = DEFAULT_WORK_DIRECTORY,
    seed: SeedOption = 0,
) -> None:
    """Run edge.run on seven simulated RTSP streams, with a random fault every few seconds."""
    run_directory = work_directory.resolve() / time.strftime("soak-%Y%m%d-%H%M%S")
    model = ModelDirectory.open(shutil.copytree(BUNDLED_MODEL_DIRECTORY, run_directory / "model"))
    ModelDirectory(model.path, model.manifest.model_copy(update={"simulator_only": False})).save_manifest()
    clips_by_camera = render_clips(load_detection_rig(RIG_NAME))
    with ExitStack() as stack:
        rtsp_server = stack.enter_context(create_mediamtx(run_directory))
        acl_setting = write_mosquitto_acl(run_directory, ALLOW_ALL_RULE)
        mqtt_server = stack.enter_context(create_mosquitto(run_directory, settings=acl_setting))
        broker = SimulatedBroker(mqtt_server, stack.enter_context(MqttProxy(mqtt_server.port)), run_directory)
        subscriber = stack.enter_context(Subscriber(mqtt_server.port))
        start_s = time.monotonic()
        cameras = {}
        for camera_id, clips in clips_by_camera.items():
            proxy = stack.enter_context(FaultInjectionProxy(rtsp_server.port))
            url = f"rtsp://{HOST}:{rtsp_server.port}/{camera_id}"
            player = stack.enter_context(ClipPlayer(url, clips[NORMAL_CLIP], FPS, start_s))
            cameras[camera_id] = SimulatedCamera(proxy, player, clips)
        _write_rig(run_directory / "rig.yaml", cameras, broker.proxy.port, decoder)
        log_file = stack.enter_context((run_directory / "log").open("w"))
        arguments = ("--rig", "rig.yaml", "--model", model.path, "--events", EVENTS_FILENAME)
        process = stack.enter_context(start_command("edge.run", *arguments, cwd=run_directory, stderr=log_file))
        wait_until(subscriber.get_messages, "the first detection message", STARTUP_TIMEOUT_S)

        scheduler = FaultScheduler(cameras, broker, subscriber, seed)
        usage_samples = []
        for _ in scheduler.inject_faults(60 * duration_minutes):
            if process.poll() is not None:
                raise FewviewError(f"edge.run exited with status {process.returncode}; see {log_file.name}.")
            usage_samples.append(_read_resource_usage(process.pid))
        masked_ids = ", ".join(camera_id for camera_id in cameras if not scheduler.is_online(camera_id))
        shutdown_start_s = time.monotonic()
        process.terminate()
        process.wait()
        print(f"Shutdown took {time.monotonic() - shutdown_start_s:.1f} s. Masked at the end: {masked_ids or 'none'}.")
    _report_resource_usage(usage_samples)
    _report_message_ages(scheduler, subscriber)
    _report_event_loss(scheduler, subscriber, run_directory / EVENTS_FILENAME)
    _report_recovery_times(scheduler)


def _write_rig(path: Path, cameras: Mapping[str, SimulatedCamera], broker_port: int, decoder: str) -> None:
    content = yaml.safe_load(find_rig_file(RIG_NAME).read_text())
    content |= {"decoder": decoder, "mqtt": {"port": broker_port}, "web": {"port": find_free_port()}}
    for camera in content["cameras"]:
        camera["url"] = f"rtsp://{HOST}:{cameras[camera['id']].proxy.port}/{camera['id']}"
    path.write_text(yaml.safe_dump(content))


def _read_resource_usage(pid: int) -> ResourceUsage:
    status = read_process_status(pid)
    open_file_count = len(list(Path(f"/proc/{pid}/fd").iterdir()))
    return ResourceUsage(int(status["VmRSS"].split()[0]) / 1024, int(status["Threads"]), open_file_count)


def _report_resource_usage(samples: Sequence[ResourceUsage]) -> None:
    # Medians, because all three quantities vary with the number of connected cameras.
    chunks = np.array_split(np.array(samples), REPORT_INTERVAL_COUNT)
    medians = np.array([np.median(chunk, axis=0) for chunk in chunks])
    for name, values in zip(("Resident MB", "Threads", "Open files"), medians.T, strict=True):
        values_text = ", ".join(f"{value:.0f}" for value in values)
        print(f"{name} in each sixth: {values_text} ({values[-1] / values[1] - 1:+.1%} from the second to the last).")


def _report_message_ages(scheduler: FaultScheduler, subscriber: Subscriber) -> None:
    rows = []
    for (topic, payload), arrival_time_s in zip(subscriber.received, subscriber.arrival_times_s, strict=True):
        if topic.endswith("/detections"):
            message = json.loads(payload)
            rows.append((message["time"], message["latency_ms"] / 1000, arrival_time_s))
    capture_times_s, latencies_s, arrival_times_s = np.array(rows).T
    send_times_s = capture_times_s + latencies_s
    is_stalled = np.zeros(len(rows), bool)
    for start_s, end_s in scheduler.broker_stalls_s:
        is_stalled |= (send_times_s < end_s) & (arrival_times_s > start_s)
    ages_s = (arrival_times_s - capture_times_s)[~is_stalled]
    print(f"{scheduler.fault_counts.total()} faults, and {len(rows)} messages.")
    print(f"Age when sent: median {np.median(latencies_s):.2f} s, maximum {latencies_s.max():.2f} s.")
    print(f"Age on arrival: maximum {ages_s.max():.2f} s; {(ages_s > 1).sum()} messages over 1 s.")
    print(f"This excludes {is_stalled.sum()} messages queued during {len(scheduler.broker_stalls_s)} broker stalls.")


def _report_event_loss(scheduler: FaultScheduler, subscriber: Subscriber, events_path: Path) -> None:
    events = parse_json_lines(events_path.read_text())
    received_ids = {event["id"] for event in subscriber.get_messages("/events")}
    missing_times_s = [event["time"] for event in events if event["id"] not in received_ids]
    outage_count = sum(
        any(start_s - 1 < time_s < end_s for start_s, end_s in scheduler.subscriber_outages_s)
        for time_s in missing_times_s
    )
    print(f"{len(events)} events, of which the subscriber missed {len(missing_times_s)}.")
    print(f"Of those, {outage_count} occurred during a broker restart, which discards the subscriber's session.")


def _report_recovery_times(scheduler: FaultScheduler) -> None:
    print("| Fault | Count | Maximum time from its end to `online` |")
    for fault_name, count in sorted(scheduler.fault_counts.items()):
        recovery_times_s = scheduler.recovery_times_s.get(fault_name)
        maximum_text = f"{max(recovery_times_s):.1f} s" if recovery_times_s else ""
        print(f"| {fault_name} | {count} | {maximum_text} |")


if __name__ == "__main__":
    run_command(main)
