"""The implementation of `edge.run`: connects a rig's frame source, model, selection loop and outputs."""

import logging
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import cv2

from edge.config.rig import ClassificationRig, DetectionRig, Rig
from edge.datasets.object_dataset import ObjectDataset
from edge.datasets.recording import Recording
from edge.enums import PolicyName, Precision, Split
from edge.errors import FewviewError
from edge.inference.model_directory import resolve_runnable_model_path
from edge.outputs.base import Output
from edge.outputs.event_store import EventStore
from edge.outputs.factory import open_output
from edge.outputs.json_lines import open_json_lines
from edge.outputs.messages import EngineMessage
from edge.outputs.totals_files import adopt_totals_path
from edge.runtime.factory import create_classification_loop, create_detection_loop, open_model
from edge.runtime.live_loop import run_live_loop
from edge.runtime.publishers import ClassificationPublisher, DetectionPublisher
from edge.runtime.replay_loop import run_replay_loop
from edge.runtime.run_lock import lock_destinations
from edge.runtime.trigger_loop import run_trigger_loop
from edge.runtime.trigger_queue import TriggerQueue
from edge.selection.loop import SelectionConfig
from edge.utils.stdout import STDOUT_TARGETS
from edge.video.frame_set import FrameSet
from edge.web.dashboard_state import DashboardState

logger = logging.getLogger(__name__)

# SIGINT and SIGTERM raise these. They are the normal end of a live run, which then exits with status 0.
STOP_EXCEPTIONS = (KeyboardInterrupt, SystemExit)


@dataclass(frozen=True)
class RunOptions:
    """The command-line options of `edge.run`, whose --help describes them."""

    model_directory: Path | None
    views: str | None
    policy: PolicyName
    seed: int
    precision: Precision | None
    replay_directory: Path | None
    output_file: str | None
    gallery_directory: Path | None
    events_file: str | None
    totals_path: Path | None


def run_pipeline(rig: DetectionRig | ClassificationRig, options: RunOptions) -> None:
    """Process `options.replay_directory` to its end or, without one, the live cameras until interrupted."""
    options = replace(options, model_directory=resolve_runnable_model_path(rig, options.model_directory))
    max_views = rig.resolve_max_views(options.views)
    is_replay = options.replay_directory is not None
    with nullcontext() if is_replay else lock_destinations(rig, options.output_file, options.events_file):
        if isinstance(rig, ClassificationRig):
            _validate_classification_options(options)
            _run_classification(rig, options, max_views)
        else:
            _validate_detection_options(options)
            _run_detection(rig, options, max_views)


def _validate_classification_options(options: RunOptions) -> None:
    if options.events_file or options.totals_path:
        raise FewviewError("--events and --totals require a detection rig. Omit them.")


def _validate_detection_options(options: RunOptions) -> None:
    if options.gallery_directory:
        raise FewviewError("--gallery requires a classification rig. Omit it.")
    if options.totals_path and options.replay_directory:
        raise FewviewError("--totals cannot be used with --replay, which counts from 0 and stores no totals.")
    events_file = options.events_file
    if not events_file or events_file in STDOUT_TARGETS or not options.output_file:
        return
    if Path(events_file).resolve() == Path(options.output_file).resolve():
        raise FewviewError(f"--events and --output are the same file, {events_file}. Use a separate file for each.")


def _run_detection(rig: DetectionRig, options: RunOptions, max_views: int) -> None:
    recording = Recording(options.replay_directory, rig.calibrations) if options.replay_directory else None
    is_replay = recording is not None
    simulated = recording.settings.simulated if recording else rig.is_simulated
    thread_count = None if is_replay else _reserve_decoder_cores()
    model_context = open_model(
        rig, options.model_directory, simulated=simulated, precision=options.precision, thread_count=thread_count
    )
    started_at_s = None if is_replay else time.monotonic()

    with ExitStack() as stack:
        # Opened before the engine, so that a locked or damaged database is reported before a long build.
        event_store = stack.enter_context(closing(_open_event_store(rig, options, simulated)))
        loaded = stack.enter_context(model_context)
        _log_configuration(rig, max_views, options.policy, loaded.engine_name)
        loop = create_detection_loop(
            loaded.engine, loaded.model, rig, recording, max_views, options.policy, options.seed
        )
        dashboard = stack.enter_context(_open_dashboard(rig, is_replay))
        output = stack.enter_context(
            open_output(rig, options.output_file, is_replay, dashboard, event_store=event_store)
        )
        _publish_engine(output, loaded.engine_name)
        event_output = None
        if options.events_file:
            event_output = stack.enter_context(open_json_lines(options.events_file, append=not is_replay))
        publisher = stack.enter_context(
            DetectionPublisher(rig, loop, output, event_store, event_output, started_at_s=started_at_s)
        )

        if recording:
            frame_sets = _iter_recording_frame_sets(recording)
            run_replay_loop(rig, frame_sets, recording.missing_camera_ids, simulated, loop, output, publisher)
        else:
            with suppress(*STOP_EXCEPTIONS):
                run_live_loop(rig, loop, output, publisher, dashboard)

        event_store.flush()
        for line in rig.lines:
            totals = event_store.get_totals(line.name)
            logger.info("Line %s: %d in, %d out.", line.name, totals.in_count, totals.out_count)


def _run_classification(rig: ClassificationRig, options: RunOptions, max_views: int) -> None:
    dataset = ObjectDataset.from_rig(rig, options.replay_directory, Split.TEST) if options.replay_directory else None
    is_replay = dataset is not None
    triggers = TriggerQueue(rig, rig.trigger) if rig.trigger and not is_replay else None
    config = SelectionConfig(max_views, options.policy, options.seed, decoding_price=rig.decoding_price)

    with ExitStack() as stack:
        loaded = stack.enter_context(open_model(rig, options.model_directory, precision=options.precision))
        _log_configuration(rig, max_views, options.policy, loaded.engine_name)
        loop = create_classification_loop(loaded.engine, loaded.model, rig, config, options.gallery_directory)
        dashboard = stack.enter_context(_open_dashboard(rig, is_replay))
        output = stack.enter_context(open_output(rig, options.output_file, is_replay, dashboard, triggers))
        _publish_engine(output, loaded.engine_name)
        publisher = ClassificationPublisher(output)

        if dataset:
            frame_sets = _iter_dataset_frame_sets(dataset)
            run_replay_loop(rig, frame_sets, (), dataset.settings.simulated, loop, output, publisher)
            return
        with suppress(*STOP_EXCEPTIONS):
            if triggers:
                logger.info("Waiting for triggers on %s.", triggers.topic)
                run_trigger_loop(rig, triggers, loop, output, dashboard)
            else:
                run_live_loop(rig, loop, output, publisher, dashboard)


def _iter_recording_frame_sets(recording: Recording) -> Iterator[tuple[int, FrameSet]]:
    for frame_index in recording.frame_indices.tolist():
        yield frame_index, recording.get_frame_set(frame_index)


def _iter_dataset_frame_sets(dataset: ObjectDataset) -> Iterator[tuple[str, FrameSet]]:
    """Yield each object's name and views. Objects have no capture time, so the index is used as the timestamp."""
    for sample_index, sample in enumerate(dataset.samples):
        yield sample.name, replace(sample.to_frame_set(), timestamp_s=sample_index)


def _open_event_store(rig: DetectionRig, options: RunOptions, simulated: bool) -> EventStore:
    """Open --totals. The default is a file for real live cameras with zones or lines, and is otherwise in memory."""
    is_replay = options.replay_directory is not None
    path = options.totals_path
    if path is None and not is_replay and not simulated and (rig.zones or rig.lines):
        path = adopt_totals_path(rig.name)
    endpoints = {line.name: (line.start, line.end) for line in rig.lines}
    now_s = 0 if is_replay else time.time()
    return EventStore(
        path, list(endpoints), now_s, should_queue_events=options.output_file is None, endpoints=endpoints
    )


def _open_dashboard(
    rig: DetectionRig | ClassificationRig, is_replay: bool
) -> AbstractContextManager[DashboardState | None]:
    if rig.web is None or is_replay:
        return nullcontext()
    from edge.web.server import serve_dashboard  # Avoids importing prometheus_client in other runs.

    return serve_dashboard(rig, rig.web)


def _reserve_decoder_cores() -> int:
    """Limit OpenCV to one thread, and return an inference thread count that leaves half of the cores for decoding.

    An inference thread that waits for a busy core blocks the others, which busy-wait.
    """
    cv2.setNumThreads(1)
    return max(cv2.getNumberOfCPUs() // 2, 1)


def _publish_engine(output: Output, engine_name: str) -> None:
    backend_name, precision = engine_name.split()
    output.publish_state("engine", EngineMessage(backend=backend_name, precision=precision))


def _log_configuration(rig: Rig, max_views: int, policy: PolicyName, engine_name: str) -> None:
    logger.info(
        "%s: %d of %d views, %s policy, on %s.", rig.name, max_views, len(rig.cameras), policy.value, engine_name
    )
