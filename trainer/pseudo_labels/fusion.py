"""Multi-view fusion: greedy maximum-likelihood assignment of one frame's 2D boxes to positions on the floor."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from edge.geometry.floor_grid import FloorGrid
from trainer.pseudo_labels.box_likelihood import MIN_LOG_ODDS, BoxLikelihoodModel

NMS_RADIUS_M = 0.35
MIN_LEAVE_ONE_OUT_LOG_ODDS = 3.0  # above this, the other cameras localize a person without the excluded one
MIN_CAMERA_LOG_ODDS = -10  # limits one camera's influence on a position estimate
PEAK_LOG_ODDS_RANGE = 2.0  # cells within this of the maximum contribute to a position estimate
MIN_MISS_VISIBILITY = 0.5  # a person without a box counts as missed above this visibility
NO_INDEX = -1


class FusedDetection(NamedTuple):
    """One person in one frame."""

    position: np.ndarray  # (2,), in meters
    covariance: np.ndarray  # (2, 2)
    log_odds: float
    box_indices: np.ndarray  # (cameras,): the person's box in each camera, or NO_INDEX
    cell: int
    leave_one_out_cells: np.ndarray  # (cameras,): the cell estimated without each camera, or NO_INDEX


class MultiViewFusion:
    """Fuses the boxes of the cameras that `models` describe. Boxes are passed in the same camera order."""

    def __init__(self, grid: FloorGrid, models: Sequence[BoxLikelihoodModel]) -> None:
        self._models = models
        self._centers = grid.compute_cell_centers().reshape(-1, 2)
        self._cell_m = grid.cell_m

    def fuse_boxes(self, camera_boxes: Sequence[np.ndarray]) -> list[FusedDetection]:
        """Select the cell with the highest log-odds, remove its boxes, and repeat while the log-odds are positive.

        Args:
            camera_boxes: For each camera, one frame's (people, 5) boxes in calibrated pixels, with scores.
        """
        cells, tables = self._build_log_odds_tables(camera_boxes)
        best_log_odds = np.array([table.max(axis=0) for table in tables])
        centers = self._centers[cells]
        is_available = np.ones(len(cells), bool)

        detections: list[FusedDetection] = []
        while True:
            total_log_odds = best_log_odds.sum(axis=0) * is_available
            if not total_log_odds.max(initial=0) > 0:
                return detections
            peak = total_log_odds.argmax()
            rows = [int(table[:, peak].argmax()) for table in tables]
            has_box = np.array([row < len(table) - 1 for row, table in zip(rows, tables, strict=True)])

            # The support is the union of the assigned boxes' candidate cells.
            box_log_odds = [tables[camera_index][rows[camera_index]] for camera_index in np.flatnonzero(has_box)]
            support = np.flatnonzero(np.max(box_log_odds, axis=0) > MIN_LOG_ODDS)
            log_odds = np.array([table[row, support] for row, table in zip(rows, tables, strict=True)])
            log_odds = log_odds.clip(min=MIN_CAMERA_LOG_ODDS)
            position, covariance = self._estimate_position(centers[support], log_odds.sum(axis=0))
            detections.append(
                FusedDetection(
                    position=position,
                    covariance=covariance,
                    log_odds=float(total_log_odds[peak]),
                    box_indices=np.where(has_box, rows, NO_INDEX),
                    cell=cells[peak],
                    leave_one_out_cells=_find_leave_one_out_cells(cells[support], log_odds * has_box[:, None]),
                )
            )

            is_available &= np.square(centers - centers[peak]).sum(axis=1) > NMS_RADIUS_M**2
            for camera_index in np.flatnonzero(has_box):
                tables[camera_index][rows[camera_index]] = -np.inf
                best_log_odds[camera_index, support] = tables[camera_index][:, support].max(axis=0)

    def fit_models(
        self, boxes_by_frame: Sequence[Sequence[np.ndarray]], detections_by_frame: Sequence[Sequence[FusedDetection]]
    ) -> None:
        """Fit each camera's correction and miss rates to the people whom the other cameras localize without it."""
        for camera_index, model in enumerate(self._models):
            matched_boxes = [np.zeros((0, 5))]
            matched_cells = []
            missed_cells = []
            for camera_boxes, detections in zip(boxes_by_frame, detections_by_frame, strict=True):
                boxes = camera_boxes[camera_index]
                unmatched_cells = []
                for detection in detections:
                    reference_cell = detection.leave_one_out_cells[camera_index]
                    box_index = detection.box_indices[camera_index]
                    if reference_cell == NO_INDEX:
                        continue
                    if box_index == NO_INDEX:
                        unmatched_cells.append(reference_cell)
                    else:
                        matched_boxes.append(boxes[box_index, None])
                        matched_cells.append(detection.cell)
                cells = np.array(unmatched_cells, int)
                missed_cells += cells[model.compute_visibility(boxes, cells) > MIN_MISS_VISIBILITY].tolist()
            model.fit_correction(np.concatenate(matched_boxes), np.array(matched_cells, int))
            model.fit_miss_rates(np.array(matched_cells, int), np.array(missed_cells, int))

    def _build_log_odds_tables(self, camera_boxes: Sequence[np.ndarray]) -> tuple[np.ndarray, list[np.ndarray]]:
        """Return the candidate cells of all boxes, and each camera's (boxes + 1, cells) log-odds.

        The last row of a table is the hypothesis that the camera has no box for the person.
        """
        camera_candidates = [model.score_boxes(boxes) for model, boxes in zip(self._models, camera_boxes, strict=True)]
        cells_by_box = [box_cells for candidates in camera_candidates for box_cells, _ in candidates]
        cells = np.unique(np.concatenate([np.zeros(0, int), *cells_by_box]))
        tables = []
        for model, boxes, candidates in zip(self._models, camera_boxes, camera_candidates, strict=True):
            table = np.full((len(boxes) + 1, len(cells)), -np.inf, np.float32)
            for box_index, (box_cells, log_odds) in enumerate(candidates):
                table[box_index, cells.searchsorted(box_cells)] = log_odds
            table[-1] = model.score_misses(boxes, cells)
            tables.append(table)
        return cells, tables

    def _estimate_position(self, centers: np.ndarray, log_odds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the posterior mean and covariance near the peak. The occluded-feet tail would bias a full mean."""
        weights = np.exp(log_odds - log_odds.max()) * (log_odds > log_odds.max() - PEAK_LOG_ODDS_RANGE)
        weights /= weights.sum()
        mean = weights @ centers
        deviations = centers - mean
        quantization_covariance = self._cell_m**2 / 4 * np.eye(2)
        return mean, (deviations.T * weights) @ deviations + quantization_covariance


def _find_leave_one_out_cells(cells: np.ndarray, log_odds: np.ndarray) -> np.ndarray:
    """Return, for each row of the (cameras, cells) `log_odds`, the best cell of the other rows, or `NO_INDEX`."""
    other_log_odds = log_odds.sum(axis=0) - log_odds
    is_localized = other_log_odds.max(axis=1) > MIN_LEAVE_ONE_OUT_LOG_ODDS
    return np.where(is_localized, cells[other_log_odds.argmax(axis=1)], NO_INDEX)
