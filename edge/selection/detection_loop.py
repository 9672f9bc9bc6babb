"""The selection loop for people detection, with a recurrent state, a coverage constraint and fault masking."""

import functools
import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass

import cv2
import numpy as np
import shapely

from edge.enums import PolicyName, SelectionScheme
from edge.geometry.floor import lift_to_heights
from edge.geometry.visibility import BODY_HEIGHTS_M, WAIST_INDEX, compute_visibility
from edge.inference.detector import Detector
from edge.inference.postprocessing import Detections, PeakFinder
from edge.monitoring.appearance import Appearance
from edge.monitoring.displacement import DisplacementDetector, create_displacement_detectors
from edge.monitoring.image_quality import MIN_EVIDENCE_SCORE, ImageQualityMonitor
from edge.monitoring.thumbnail import compute_floor_tile_mask, is_between_captions
from edge.selection.coverage import TIME_TOLERANCE_S, CoveragePlanner
from edge.selection.loop import SelectionConfig, SelectionLoop, find_masked_argmax
from edge.selection.policies import (
    Policy,
    SelectionState,
    create_learned_policy,
    create_per_frame_policy,
    score_by_idle_rank,
)
from edge.selection.tick_rate import TickRateEstimator
from edge.video.frame_set import FrameSet

# These policies are subject to the coverage constraint and the decoding penalty. The others are pure baselines.
CONSTRAINED_POLICIES = (PolicyName.LEARNED, PolicyName.COVERAGE)

TIE_BREAK_S = 1e-6  # orders the cameras of one tick by selection, so that round robin is fair
MAX_UNOBSERVED_S = 1.0  # the longest time that a person is reported from the recurrent state alone
VISIBILITY_MARGIN_M = 0.6  # the uncertainty of the boundary of a camera's view on the floor
FIRST_INSPECTION_S = 1.0  # after this uptime, a camera that the policy has not selected yet is inspected once
LOSS_SCALE_OFFSET = 2  # added to the number of people, so that the loss scale of an empty floor is not zero

DECODING_PENALTY = 0.016  # the loss per person and tick that is worth decoding one more stream
MIN_PENALTY_TICK_S = 0.1  # with shorter ticks, the recurrent state spreads the benefit of a view over several
PREFETCH_MISS_PENALTY_S = 0.5  # in seconds of video: a miss delays the result and wastes a prefetched frame


@dataclass(frozen=True)
class DetectionResult:
    """The output of one detection tick."""

    camera_ids: list[str]  # in order of selection
    maps: np.ndarray  # (3, rows, columns): heat, x offset and y offset
    detections: Detections
    coverage: float  # the fraction of the floor that was observed within `period_s`
    period_s: float  # the coverage period in effect
    forced_count: int  # the number of selections on which the coverage constraint overrode the policy
    recent_camera_ids: list[str]  # the cameras that were used within `period_s`


class DetectionLoop(SelectionLoop[DetectionResult]):
    """Selects views and detects people on each tick.

    Args:
        detector: The detector to run. The loop owns its recurrent state.
        config: The selection settings.
        policy: Replaces `config.policy`, and runs without the coverage constraint and the decoding penalty.
        displacement_detectors: By camera id; cameras without one are not checked for displacement. By default,
            every camera has one that takes the camera's first image as its reference.
        appearances: By camera id. Without them, images are not compared with the training images, so dim, monochrome
            and partly covered ones are used as they are.

    Attributes:
        enforces_coverage: Whether the coverage constraint and the decoding penalty apply to the policy.
    """

    def __init__(
        self,
        detector: Detector,
        config: SelectionConfig,
        policy: Policy | None = None,
        *,
        displacement_detectors: Mapping[str, DisplacementDetector] | None = None,
        appearances: Mapping[str, Appearance] | None = None,
    ) -> None:
        super().__init__(detector, config)
        grid = detector.grid
        camera_ids = detector.camera_ids
        if displacement_detectors is None:
            displacement_detectors = create_displacement_detectors(camera_ids)
        if appearances is None:
            appearances = {
                camera_id: Appearance(compute_floor_tile_mask(calibration, detector.floor))
                for camera_id, calibration in detector.calibrations.items()
            }
        # (cameras, body heights, rows, columns)
        visibility = np.stack([compute_visibility(grid, calibration) for calibration in detector.calibrations.values()])
        full_visibility, partial_visibility = _compute_visibility_bounds(visibility, grid.cell_m)

        self.detector = detector
        self.peak_finder = PeakFinder(grid, detector.floor)
        self.coverage = _create_coverage_planner(detector, config, visibility)
        self.image_monitor = ImageQualityMonitor(
            _exclude_caption_cells(detector, full_visibility),
            appearances,
            displacement_detectors,
            expects_noise=not config.is_simulated,
        )
        self.enforces_coverage = policy is None and config.policy in CONSTRAINED_POLICIES
        self._policy = policy or self._create_policy()
        self._cameras_by_cell = np.stack(partial_visibility, axis=-1)  # (rows, columns, cameras) bool
        self._tick_rate = TickRateEstimator(len(camera_ids), config.tick_s)
        self._last_result: DetectionResult | None = None
        self._last_result_timestamp_s = -math.inf
        self._last_used_s = np.full(len(camera_ids), -math.inf)
        self._prefetched_mask: np.ndarray | None = None  # set by `predict_next_cameras`, consumed by `run_tick`

    @property
    def fault_reasons(self) -> Mapping[str, str]:
        return self.image_monitor.fault_reasons

    def run_tick(self, frame_set: FrameSet) -> DetectionResult | None:
        """Select views from `frame_set`, and detect people. None means that the state of the floor is unknown."""
        timestamp_s = frame_set.timestamp_s
        has_frame = np.array([camera_id in frame_set.camera_ids for camera_id in self.detector.camera_ids])
        self._tick_rate.update(timestamp_s, has_frame)
        self._last_used_s[self._last_used_s > timestamp_s] = -math.inf  # time went backward
        idle_s = timestamp_s - self._last_used_s
        self.detector.begin_tick(timestamp_s - self._last_result_timestamp_s)
        self._probe_masked_cameras(frame_set)
        self._probe_uninspected_camera(frame_set)
        available_mask = self._get_available_mask(frame_set)

        penalties = np.zeros(len(available_mask))
        if self.enforces_coverage:
            penalties = self._compute_decoding_penalties(frame_set, available_mask)
            if self._last_result and self.image_monitor.schedule_cross_check(self._last_result.camera_ids, timestamp_s):
                # Select the least recently used camera regardless of its score.
                penalties[find_masked_argmax(idle_s, available_mask)] = -np.inf
        self._prefetched_mask = None

        choose_camera = functools.partial(self._choose_camera, timestamp_s, penalties)
        selection = self._select_views(frame_set, available_mask, idle_s, choose_camera)
        camera_indices = selection.camera_indices
        if not camera_indices:
            return None
        self._last_used_s[camera_indices] = timestamp_s - TIE_BREAK_S * np.arange(len(camera_indices))[::-1]
        idle_s = timestamp_s - self._last_used_s

        maps = self.detector.finish_tick()
        detections = self._extract_detections(maps, idle_s)
        camera_ids = [self.detector.camera_ids[camera_index] for camera_index in camera_indices]
        evidence = detections.filter_by_score(MIN_EVIDENCE_SCORE)
        self.image_monitor.record_detections(camera_ids, evidence.positions, evidence.cells, timestamp_s)
        period_s = self.coverage.compute_period_s(selection.available_mask, self._tick_rate.tick_s)
        recent_mask = idle_s <= period_s + TIME_TOLERANCE_S
        self._last_result_timestamp_s = timestamp_s
        self._last_result = DetectionResult(
            camera_ids=camera_ids,
            maps=maps,
            detections=detections,
            coverage=self.coverage.compute_covered_fraction(recent_mask),
            period_s=period_s,
            forced_count=selection.forced_count,
            recent_camera_ids=list(itertools.compress(self.detector.camera_ids, recent_mask)),
        )
        return self._last_result

    def predict_next_cameras(self, frame_set: FrameSet) -> list[str]:
        """Run the next tick's selection on the recurrent state alone, and return the selected camera ids.

        The caller is expected to prefetch them: the next tick adds `PREFETCH_MISS_PENALTY_S` to the other cameras.
        """
        available_mask = self._get_available_mask(frame_set)
        max_views = self.config.max_views
        has_random_first_view = self.detector.manifest.scheme is SelectionScheme.PER_FRAME
        if not self.enforces_coverage or has_random_first_view or np.count_nonzero(available_mask) <= max_views:
            return super().predict_next_cameras(frame_set)
        self.detector.begin_tick(0)
        penalties = self._compute_decoding_penalties(frame_set, available_mask)
        idle_s = frame_set.timestamp_s - self._last_used_s
        state = SelectionState(np.zeros(len(available_mask), bool), idle_s, max_views)
        for _ in range(max_views):
            camera_index, _ = self._choose_camera(frame_set.timestamp_s, penalties, available_mask, state)
            state.used_mask[camera_index] = True
        self._prefetched_mask = state.used_mask
        return list(itertools.compress(self.detector.camera_ids, state.used_mask))

    def _create_policy(self) -> Policy:
        manifest = self.detector.manifest
        baseline_policy = self._create_baseline_policy(manifest.fixed_sets)
        if baseline_policy is not None:
            return baseline_policy
        if self.config.policy is PolicyName.COVERAGE or self.detector.camera_changes:
            return score_by_idle_rank
        if self.config.policy is PolicyName.PER_FRAME or manifest.scheme is SelectionScheme.PER_FRAME:
            return create_per_frame_policy(self.detector.compute_action_values, self._get_loss_scale, self.config.seed)
        return create_learned_policy(self.detector.compute_action_values, self._get_loss_scale)

    def _get_loss_scale(self) -> float:
        people_count = len(self._last_result.detections.scores) if self._last_result else 0
        return LOSS_SCALE_OFFSET + people_count

    def _probe_masked_cameras(self, frame_set: FrameSet) -> None:
        """Inspect masked cameras again: periodically, and on every tick that has too few other cameras."""
        masked_ids = [camera_id for camera_id in frame_set.camera_ids if camera_id in self.fault_reasons]
        has_spare_view = len(frame_set.camera_ids) - len(masked_ids) < self.config.max_views
        for camera_id in masked_ids:
            if has_spare_view or self.image_monitor.is_probe_due(
                camera_id, frame_set.timestamp_s, frame_set.get_backlog_s(camera_id)
            ):
                self._get_usable_image(frame_set, camera_id)  # updates `fault_reasons`

    def _probe_uninspected_camera(self, frame_set: FrameSet) -> None:
        """Inspect one camera that has never been selected, so that a fault that predates the start is reported."""
        if frame_set.timestamp_s - self._tick_rate.start_timestamp_s < FIRST_INSPECTION_S:
            return
        for camera_id in frame_set.camera_ids:
            if camera_id in self.detector.calibrations and not self.image_monitor.has_inspected(camera_id):
                self._get_usable_image(frame_set, camera_id)
                return

    def _get_available_mask(self, frame_set: FrameSet) -> np.ndarray:
        available_ids = set(frame_set.camera_ids) - self.fault_reasons.keys()
        return np.array([camera_id in available_ids for camera_id in self.detector.camera_ids])

    def _get_usable_image(self, frame_set: FrameSet, camera_id: str) -> np.ndarray | None:
        image = super()._get_usable_image(frame_set, camera_id)
        return None if image is None else self.image_monitor.inspect_image(camera_id, image, frame_set.timestamp_s)

    def _compute_decoding_penalties(self, frame_set: FrameSet, available_mask: np.ndarray) -> np.ndarray:
        """Return (cameras,): the cost of decoding each camera's frame, in the units of the policy's scores."""
        backlogs_s = self._get_backlogs_s(frame_set, available_mask)
        if self._prefetched_mask is not None:
            backlogs_s = backlogs_s + PREFETCH_MISS_PENALTY_S * ~self._prefetched_mask
        equivalent_streams = backlogs_s / max(self._tick_rate.tick_s, MIN_PENALTY_TICK_S)
        return DECODING_PENALTY * self.config.decoding_price * equivalent_streams

    def _choose_camera(
        self, timestamp_s: float, penalties: np.ndarray, available_mask: np.ndarray, state: SelectionState
    ) -> tuple[int, bool]:
        """Return the index of the next camera, and whether the coverage constraint overrode the policy's choice."""
        candidate_mask = available_mask & ~state.used_mask
        allowed_mask = candidate_mask
        if self.enforces_coverage:
            # Computed before the policy runs, so that it overlaps with a GPU that is still encoding the last view.
            allowed_mask = self._compute_allowed_mask(timestamp_s, available_mask, state)
        scores = self._policy(state) - penalties
        preferred_index = find_masked_argmax(scores, candidate_mask)
        camera_index = preferred_index if allowed_mask[preferred_index] else find_masked_argmax(scores, allowed_mask)
        return camera_index, camera_index != preferred_index

    def _compute_allowed_mask(
        self, timestamp_s: float, available_mask: np.ndarray, state: SelectionState
    ) -> np.ndarray:
        tick_s = self._tick_rate.tick_s
        # Idle times are capped at the uptime, so that a new loop has a full period to cover the floor.
        uptime_s = timestamp_s - self._tick_rate.start_timestamp_s + tick_s
        idle_s = np.where(state.used_mask, 0, np.minimum(state.idle_s, uptime_s) + self._tick_rate.lead_times_s)
        remaining_views = state.max_views - int(np.count_nonzero(state.used_mask))
        return self.coverage.compute_allowed_mask(available_mask, idle_s, remaining_views, tick_s) & ~state.used_mask

    def _extract_detections(self, maps: np.ndarray, idle_s: np.ndarray) -> Detections:
        """Return the peaks of `maps`, except in cells that no camera has observed within `MAX_UNOBSERVED_S`."""
        detections = self.peak_finder.find_peaks(maps, self.detector.manifest.threshold)
        recent_mask = idle_s < MAX_UNOBSERVED_S - TIME_TOLERANCE_S
        return detections.select(self._cameras_by_cell[tuple(detections.cells.T)] @ recent_mask)


def _create_coverage_planner(detector: Detector, config: SelectionConfig, visibility: np.ndarray) -> CoveragePlanner:
    """Plan over the walkable cells. The cells around counting lines have priority."""
    grid = detector.grid
    walkable_mask = grid.compute_interior_mask(detector.floor.walkable_area)
    line_mask = grid.compute_interior_mask(shapely.union_all([line.band for line in config.lines]))
    return CoveragePlanner(
        visibility[:, WAIST_INDEX, walkable_mask],
        cell_area_m2=grid.cell_m**2,
        max_views=config.max_views,
        target_period_s=config.coverage_s,
        priority_cells=line_mask[walkable_mask],
        requires_spare_view=config.policy is PolicyName.COVERAGE or bool(detector.camera_changes),
    )


def _compute_visibility_bounds(visibility: np.ndarray, cell_m: float) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Return two (rows, columns) masks per camera: where it certainly sees a person, and where it possibly does.

    The first is the cells with the full body in view, eroded by `VISIBILITY_MARGIN_M`. The second is the cells with any
    part of the body in view, dilated by the same margin.
    """
    kernel_size = 2 * math.ceil(VISIBILITY_MARGIN_M / cell_m) + 1
    kernel = np.ones((kernel_size, kernel_size), np.uint8)
    full_visibility = [cv2.erode(mask, kernel) > 0 for mask in visibility.all(axis=1).astype(np.uint8)]
    partial_visibility = [cv2.dilate(mask, kernel) > 0 for mask in visibility.any(axis=1).astype(np.uint8)]
    return full_visibility, partial_visibility


def _exclude_caption_cells(detector: Detector, masks: list[np.ndarray]) -> dict[str, np.ndarray]:
    """Return `masks` by camera id, without the cells where a person's waist appears in a caption's rows."""
    waist_points = lift_to_heights(detector.grid.compute_cell_centers(), [BODY_HEIGHTS_M[WAIST_INDEX]])[0]
    return {
        camera_id: mask & is_between_captions(calibration, waist_points)
        for (camera_id, calibration), mask in zip(detector.calibrations.items(), masks, strict=True)
    }
