"""Scripted simulated scenes that test the detector's recurrent state in ways that a short recording cannot."""

import functools
import itertools
from collections.abc import Iterable, Iterator

import numpy as np

from edge.config.rig import DetectionRig
from edge.datasets.labels import FrameLabels
from edge.imaging.image_io import Size
from edge.inference.engine import Engine
from edge.inference.manifest import DetectionManifest
from edge.selection.detection_loop import DetectionLoop
from edge.selection.loop import SelectionConfig
from edge.simulation.crowd import simulate_crowd
from edge.simulation.person_model import CrowdAnimator, CrowdGeometry
from edge.simulation.renderer import SceneRenderer
from edge.video.frame_set import FrameSet
from trainer.detection.cached_detector import CachedDetector
from trainer.detection.metrics import DetectionMetrics

EMPTY_FLOOR = FrameLabels(np.zeros((0, 2)), ())
DEFAULT_SEED = 11
TRAJECTORY_RATE_HZ = 50  # trajectories are simulated at this rate and subsampled, so that all tick rates share them
SCORING_INTERVAL_S = 0.5
WALK_BEFORE_REMOVAL_S = 2
WAIT_AFTER_REMOVAL_S = 3


class ScriptedSceneRunner:
    """Renders scripted people on the simulator's floor, and runs the learned policy on them at `rate_hz`."""

    def __init__(
        self, engine: Engine, manifest: DetectionManifest, rig: DetectionRig, max_views: int, rate_hz: float
    ) -> None:
        self._rig = rig
        self._rate_hz = rate_hz
        self._config = SelectionConfig(max_views, tick_s=1 / rate_hz, is_simulated=True)
        self._detector = CachedDetector(engine, manifest, rig.calibrations, rig.floor)
        self._renderers = {
            camera_id: SceneRenderer(calibration, manifest.layout.input_size, rig.floor)
            for camera_id, calibration in rig.calibrations.items()
        }

    def evaluate_walking_crowd(self, person_count: int, duration_s: float) -> DetectionMetrics:
        """Score a walking crowd once per `SCORING_INTERVAL_S`. The trajectories are the same at every tick rate."""
        metrics = DetectionMetrics()
        next_scoring_s = SCORING_INTERVAL_S
        script = self._simulate_walk(person_count, duration_s)
        for tick_index, (labels, detected_positions) in enumerate(self._run_script(script)):
            if tick_index / self._rate_hz >= next_scoring_s:
                metrics.update(labels.positions[self._rig.floor.contains(labels.positions)], detected_positions)
                next_scoring_s += SCORING_INTERVAL_S
        return metrics

    def measure_ghost_duration_s(self, person_count: int, seed: int) -> float:
        """Return how long detections persist after a walking crowd is removed from the scene at once."""
        walk = self._simulate_walk(person_count, WALK_BEFORE_REMOVAL_S, seed)
        script = walk + [EMPTY_FLOOR] * round(WAIT_AFTER_REMOVAL_S * self._rate_hz)
        duration_s = 0.0
        empty_ticks = itertools.islice(self._run_script(script), len(walk), None)
        for tick_count, (_, detected_positions) in enumerate(empty_ticks, start=1):
            if len(detected_positions):
                duration_s = tick_count / self._rate_hz
        return duration_s

    def evaluate_static_scene(self, labels: FrameLabels, duration_s: float) -> DetectionMetrics:
        """Score motionless people, or `EMPTY_FLOOR`, on every tick after the first second."""
        metrics = DetectionMetrics()
        ticks = self._run_script([labels] * round(duration_s * self._rate_hz))
        for _, detected_positions in itertools.islice(ticks, round(self._rate_hz), None):
            metrics.update(labels.positions, detected_positions)
        return metrics

    def _simulate_walk(self, person_count: int, duration_s: float, seed: int = DEFAULT_SEED) -> list[FrameLabels]:
        crowd = simulate_crowd(self._rig.floor, person_count, TRAJECTORY_RATE_HZ, seed)
        frames = list(itertools.islice(crowd, round(TRAJECTORY_RATE_HZ * duration_s)))
        timestamps_s = np.arange(0, duration_s - 1 / TRAJECTORY_RATE_HZ, 1 / self._rate_hz)
        return [frames[round(TRAJECTORY_RATE_HZ * timestamp_s)] for timestamp_s in timestamps_s]

    def _run_script(self, script: Iterable[FrameLabels]) -> Iterator[tuple[FrameLabels, np.ndarray]]:
        """Yield each tick's labels and detected positions. Repeated labels are rendered and encoded only once."""
        loop = DetectionLoop(self._detector.clone(), self._config)
        animator = CrowdAnimator(self._rate_hz)
        previous_labels = None
        for tick_index, labels in enumerate(script):
            if labels is not previous_labels:
                render_image = functools.partial(self._render_image, animator.advance(labels))
                get_image = self._detector.cache_frame_set(FrameSet(0, [], render_image)).get_image
                previous_labels = labels
            result = loop.run_tick(FrameSet(tick_index / self._rate_hz, self._rig.camera_ids, get_image))
            assert result is not None, f"all cameras are masked: {loop.fault_reasons}"
            yield labels, result.detections.positions

    def _render_image(self, geometry: CrowdGeometry, camera_id: str, size: Size) -> np.ndarray:
        return self._renderers[camera_id].render(geometry)


def sample_standing_people(rig: DetectionRig, person_count: int) -> FrameLabels:
    """Return up to `person_count` people at random positions at least 0.5 m inside the floor area."""
    candidates = next(simulate_crowd(rig.floor, 10 * person_count, 1, DEFAULT_SEED))
    positions = candidates.positions[rig.floor.contains(candidates.positions, margin_m=-0.5)][:person_count]
    return FrameLabels(positions, candidates.ids[: len(positions)])
