"""The likelihood of a 2D box in one camera, given a person in each cell of the floor grid.

A box is described by four features: its center x, top, bottom and width. Residuals between observed and expected
features are in meters at the person's distance, and follow Student's t distribution. Scores and penalties are natural
log-odds. Cells are indexed in row-major order.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from edge.geometry.boxes import compute_box_areas, compute_box_intersections
from edge.geometry.camera_model import Calibration
from edge.geometry.floor import lift_to_heights
from edge.geometry.floor_grid import FloorGrid
from edge.geometry.person_boxes import estimate_floor_positions, project_person_boxes
from edge.geometry.visibility import is_visible

CENTER_X, TOP, BOTTOM, WIDTH = range(4)  # indices of the box features

RESIDUAL_SIGMAS_M = np.array([0.08, 0.11, 0.07, 0.16])
STUDENT_T_DOF = 5
GATE_SIGMAS = 7  # cells whose expected center x is farther from the box's are not scored
MIN_LOG_ODDS = -1  # cells at or below this are not candidates for a box
SIGMA_PER_ERROR = 0.7  # the residual sigma for each meter of measured reprojection error
MAX_COMPENSATED_ERROR_M = 0.6

MAX_BOX_PRIOR = 7.0  # the log-odds of a box with score 1 and zero residuals
MIN_CONFIDENT_BOX_PRIOR = MAX_BOX_PRIOR - 2
LOW_SCORE_PENALTY = 10.0  # at score 0
CONTAINMENT_PENALTY = 3.5  # for a box inside a higher-scoring one; detectors output duplicates in crowds
MISS_PENALTY = 4.0  # for a fully visible person without a box

# A box that is too short can be explained by occlusion or by a short person, at these penalties plus the residual.
EXPECTED_OCCLUSION_PENALTY = 1.0
UNEXPECTED_OCCLUSION_PENALTY = 3.5
MAX_OCCLUDED_HEIGHT_M = 1.4
SHORT_PERSON_PENALTY = 3.5
MAX_HEIGHT_DEFICIT_M = 0.9

MISS_SMOOTHING_SIGMA_M = 0.6
MISS_PRIOR_COUNT = 2  # pseudo-count of detections in the local miss rate
RIDGE_LAMBDA = 20  # with about this many samples, a correction is shrunk by half
MIN_BODY_SIZE_SAMPLE_COUNT = 20

FEET_HEIGHT_M = 0.1
CHEST_HEIGHT_M = 1.3
ADULT_HEIGHT_TOLERANCE_M = 0.4  # an unoccluded adult is within this of the nominal height
MAX_FULL_BODY_ASPECT_RATIO = 0.55  # width over height
MAX_UNTRUNCATED_BOTTOM = 0.98  # of the image height
MIN_IN_IMAGE_FRACTION = 0.1
OCCLUSION_MASK_SIDE = 160


class BoxLikelihoodModel:
    """One camera's observation model. The `fit_*` methods adapt it to a recording.

    Attributes:
        visible_fractions: (cells,): the fraction of a person's box that is in the image; 0 behind an obstacle.
    """

    def __init__(self, calibration: Calibration, grid: FloorGrid) -> None:
        self._calibration = calibration
        self._grid = grid
        centers = grid.compute_cell_centers().reshape(-1, 2)
        self._nominal_boxes, self._pixels_per_m = project_person_boxes(calibration, centers)
        feet, chests = lift_to_heights(centers, [FEET_HEIGHT_M, CHEST_HEIGHT_M])
        self._has_occluded_feet = grid.floor.is_occluded(calibration.position, feet)
        self._has_visible_chest = is_visible(calibration, grid.floor, chests)

        # The correction of the box features is linear in the regressors. Weights are (regressors, box features).
        self._regressors = _build_regressors(centers, self._pixels_per_m)
        self._prior_weights = np.zeros((self._regressors.shape[1], 4))
        self._weights = self._prior_weights.copy()
        self._sigmas_m = RESIDUAL_SIGMAS_M
        self._miss_penalties = np.full(len(centers), MISS_PENALTY)
        self._update_expected_boxes()

    def compute_residuals(self, boxes: np.ndarray, cells: np.ndarray) -> np.ndarray:
        """Return (pairs, 4) observed minus expected box features, in meters. `boxes` and `cells` broadcast."""
        return (_compute_box_features(boxes) - self._expected_features[cells]) / self._pixels_per_m[cells, None]

    def score_boxes(self, boxes: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return, for each of one frame's (people, 5) `boxes`, its candidate cells and their log-odds."""
        expected_x = self._expected_features[self._in_image_cells, CENTER_X]
        gates_px = GATE_SIGMAS * self._sigmas_m[CENTER_X] * self._pixels_per_m[self._in_image_cells]
        priors = _compute_box_priors(boxes)
        is_occluded = _is_occluded_by_person(boxes)
        is_off_grid = self._is_off_grid(boxes)
        candidates = []
        for index, box in enumerate(boxes):
            is_in_gate = np.abs(expected_x - (box[0] + box[2]) / 2) < gates_px
            cells = self._in_image_cells[is_in_gate & ~is_off_grid[index]]
            log_odds = priors[index] - self._compute_costs(box, cells, is_occluded[index]).sum(axis=1)
            is_candidate = log_odds > MIN_LOG_ODDS
            candidates.append((cells[is_candidate], log_odds[is_candidate]))
        return candidates

    def score_misses(self, boxes: np.ndarray, cells: np.ndarray) -> np.ndarray:
        """Return the log-odds, at most 0, of a person in each of `cells` who has none of the frame's `boxes`."""
        return -self._miss_penalties[cells] * self.compute_visibility(boxes, cells)

    def compute_visibility(self, boxes: np.ndarray, cells: np.ndarray) -> np.ndarray:
        """Return, for each of `cells`, 1 for a fully visible person, and 0 for one out of view or behind `boxes`."""
        mask_scale = OCCLUSION_MASK_SIDE / np.array(self._calibration.size * 2)
        mask = np.zeros((OCCLUSION_MASK_SIDE, OCCLUSION_MASK_SIDE), np.uint8)
        for left, top, right, bottom in np.round(boxes[:, :4] * mask_scale).astype(int):
            mask[top:bottom, left:right] = 1
        integral = cv2.integral(mask)
        mask_boxes = np.round(np.nan_to_num(self._expected_boxes[cells]) * mask_scale).astype(int)
        left, top, right, bottom = mask_boxes.T
        occluded_areas = integral[bottom, right] - integral[top, right] - integral[bottom, left] + integral[top, left]
        occluded_fractions = occluded_areas / np.maximum(compute_box_areas(mask_boxes), 1)
        return self.visible_fractions[cells] ** 2 * (1 - occluded_fractions)

    def fit_body_size(self, boxes_by_frame: Sequence[np.ndarray]) -> None:
        """Estimate the median height and width of people from confident, unoccluded boxes.

        Where no other camera sees a person, the box's size helps to determine the distance.
        """
        boxes = np.concatenate([_select_confident_boxes(frame_boxes) for frame_boxes in boxes_by_frame])
        boxes = boxes[boxes[:, 3] < MAX_UNTRUNCATED_BOTTOM * self._calibration.size[1]]
        if len(boxes) < MIN_BODY_SIZE_SAMPLE_COUNT:
            return
        positions = estimate_floor_positions(self._calibration, boxes)
        nominal_boxes, pixels_per_m = project_person_boxes(self._calibration, positions)
        nominal_features = _compute_box_features(self._clip_to_image(nominal_boxes))
        residuals_m = (_compute_box_features(boxes) - nominal_features) / pixels_per_m[:, None]
        inliers_m = residuals_m[np.abs(residuals_m[:, TOP]) < ADULT_HEIGHT_TOLERANCE_M]
        if len(inliers_m) >= MIN_BODY_SIZE_SAMPLE_COUNT:
            self._prior_weights[0, [TOP, WIDTH]] = np.median(inliers_m[:, [TOP, WIDTH]], axis=0)
        self._weights = self._prior_weights.copy()
        self._update_expected_boxes()

    def fit_correction(self, boxes: np.ndarray, cells: np.ndarray) -> None:
        """Update the correction of the expected boxes by one step of iteratively reweighted ridge regression.

        `boxes` and `cells` are matched pairs, of people whom other cameras see too. The correction absorbs the
        detector's bias, an uneven floor and small calibration errors.
        """
        residuals_m = self.compute_residuals(boxes, cells)
        regressors = self._regressors[cells]
        ridge = RIDGE_LAMBDA * np.eye(regressors.shape[1])
        for feature_index, sigma_m in enumerate(self._sigmas_m):
            feature_residuals_m = residuals_m[:, feature_index]
            weighted_regressors = regressors.T / (1 + (feature_residuals_m / sigma_m) ** 2 / STUDENT_T_DOF)
            deviation = (self._weights - self._prior_weights)[:, feature_index]
            gradient = weighted_regressors @ feature_residuals_m - ridge @ deviation
            self._weights[:, feature_index] += np.linalg.solve(weighted_regressors @ regressors + ridge, gradient)
        self._update_expected_boxes()

    def fit_miss_rates(self, detected_cells: np.ndarray, missed_cells: np.ndarray) -> None:
        """Reduce the miss penalty where this camera misses people whom others see, such as behind a pillar."""
        detected_counts = self._smooth_counts(detected_cells)
        missed_counts = self._smooth_counts(missed_cells)
        miss_rates = missed_counts / (detected_counts + missed_counts + MISS_PRIOR_COUNT)
        self._miss_penalties = MISS_PENALTY * (1 - miss_rates.ravel()) ** 2

    def set_reprojection_error(self, error_m: float) -> None:
        """Widen the sigmas of all features but the width, for a camera whose median error is `error_m`."""
        error_sigma_m = SIGMA_PER_ERROR * min(error_m, MAX_COMPENSATED_ERROR_M)
        self._sigmas_m = np.maximum(RESIDUAL_SIGMAS_M, error_sigma_m * np.array([1, 1, 1, 0]))

    def _update_expected_boxes(self) -> None:
        center_x, top, bottom, width = (self._regressors @ self._weights * self._pixels_per_m[:, None]).T
        boxes = self._nominal_boxes + np.column_stack([center_x - width / 2, top, center_x + width / 2, bottom])
        self._expected_boxes = self._clip_to_image(boxes)
        self._expected_features = _compute_box_features(self._expected_boxes)
        clipped_areas = compute_box_areas(self._expected_boxes)
        in_image_fractions = np.nan_to_num(clipped_areas / np.maximum(compute_box_areas(boxes), 1))
        self.visible_fractions = np.where(self._has_visible_chest, in_image_fractions, 0)
        self._in_image_cells = np.flatnonzero(in_image_fractions > MIN_IN_IMAGE_FRACTION)

    def _clip_to_image(self, boxes: np.ndarray) -> np.ndarray:
        return boxes.clip(0, np.tile(self._calibration.size, 2))

    def _compute_costs(self, box: np.ndarray, cells: np.ndarray, is_occluded_by_person: bool) -> np.ndarray:
        """Return the (cells, 4) negative log-likelihoods of the box's features, relative to a perfect match."""
        residuals_m = self.compute_residuals(box[None], cells)
        costs = (STUDENT_T_DOF + 1) / 2 * np.log1p((residuals_m / self._sigmas_m) ** 2 / STUDENT_T_DOF)

        occluded_m = -residuals_m[:, BOTTOM]
        is_expected = is_occluded_by_person | self._has_occluded_feet[cells]
        occlusion_costs = np.where(is_expected, EXPECTED_OCCLUSION_PENALTY, UNEXPECTED_OCCLUSION_PENALTY) + occluded_m
        can_be_occluded = (occluded_m > 0) & (occluded_m < MAX_OCCLUDED_HEIGHT_M)
        np.minimum(costs[:, BOTTOM], occlusion_costs, out=costs[:, BOTTOM], where=can_be_occluded)

        deficit_m = residuals_m[:, TOP]
        can_be_short = (deficit_m > 0) & (deficit_m < MAX_HEIGHT_DEFICIT_M)
        np.minimum(costs[:, TOP], SHORT_PERSON_PENALTY + deficit_m, out=costs[:, TOP], where=can_be_short)
        return costs

    def _smooth_counts(self, cells: np.ndarray) -> np.ndarray:
        """Return the (rows, columns) histogram of `cells`, convolved with a Gaussian whose peak is 1."""
        sigma = MISS_SMOOTHING_SIGMA_M / self._grid.cell_m
        counts = np.bincount(cells, minlength=len(self._miss_penalties)).reshape(self._grid.shape)
        return 2 * np.pi * sigma**2 * cv2.GaussianBlur(counts.astype(float), (0, 0), sigma)

    def _is_off_grid(self, boxes: np.ndarray) -> np.ndarray:
        """Return a mask of the full-body boxes outside the grid, which resemble nearer people with occluded feet."""
        if not len(boxes):
            return np.zeros(0, bool)
        positions = estimate_floor_positions(self._calibration, boxes)
        nominal_boxes, pixels_per_m = project_person_boxes(self._calibration, positions)
        has_adult_height = np.abs(nominal_boxes[:, 1] - boxes[:, 1]) < ADULT_HEIGHT_TOLERANCE_M * pixels_per_m
        is_narrow = (boxes[:, 2] - boxes[:, 0]) < MAX_FULL_BODY_ASPECT_RATIO * (boxes[:, 3] - boxes[:, 1])
        grid_xy = (positions - self._grid.origin) / self._grid.cell_m
        is_outside = ((grid_xy < 0) | (grid_xy > self._grid.shape[::-1])).any(axis=1)
        return has_adult_height & is_narrow & is_outside


def _compute_box_features(boxes: np.ndarray) -> np.ndarray:
    left, top, right, bottom = boxes[:, :4].T
    return np.column_stack([(left + right) / 2, top, bottom, right - left])


def _build_regressors(centers: np.ndarray, pixels_per_m: np.ndarray) -> np.ndarray:
    """Return (cells, 4): a constant, the standardized x and y, and the distance relative to the median, minus 1."""
    standardized_xy = (centers - centers.mean(axis=0)) / centers.std(axis=0).max()
    has_visible_cells = np.isfinite(pixels_per_m).any()
    relative_distances = np.nanmedian(pixels_per_m) / pixels_per_m if has_visible_cells else pixels_per_m
    return np.column_stack([np.ones(len(centers)), standardized_xy, relative_distances - 1])


def _compute_box_priors(boxes: np.ndarray) -> np.ndarray:
    """Return the log-odds of each of one frame's boxes before its residuals are considered."""
    scores = boxes[:, 4]
    intersections = compute_box_intersections(boxes, boxes) * (scores > scores[:, None])
    contained_fractions = intersections.max(axis=1, initial=0) / compute_box_areas(boxes)
    return MAX_BOX_PRIOR - LOW_SCORE_PENALTY * np.sqrt(1 - scores) - CONTAINMENT_PENALTY * contained_fractions**2


def _is_occluded_by_person(boxes: np.ndarray) -> np.ndarray:
    """Return a mask of the boxes whose bottom pixel row is more than half covered by a nearer person's box."""
    bottom_rows = boxes[:, :4].copy()
    bottom_rows[:, 1] = bottom_rows[:, 3] - 1
    is_nearer = boxes[:, 3] > boxes[:, 3:4] + 1
    is_covered = compute_box_intersections(bottom_rows, boxes) > 0.5 * compute_box_areas(bottom_rows)[:, None]
    return (is_covered & is_nearer).any(axis=1)


def _select_confident_boxes(boxes: np.ndarray) -> np.ndarray:
    return boxes[(_compute_box_priors(boxes) > MIN_CONFIDENT_BOX_PRIOR) & ~_is_occluded_by_person(boxes)]
