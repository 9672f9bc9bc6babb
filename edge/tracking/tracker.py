"""Track people on the floor plane, with one Kalman filter per person.

The Hungarian algorithm gives each detection one track id. The filter update blends that assignment with joint
probabilistic data association (JPDA), so that one wrong match between nearby people does not divert a track.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

# The motion model, per axis.
VELOCITY_STD_M_S = 0.7
VELOCITY_TIME_CONSTANT_S = 5.0
INITIAL_VELOCITY_STD_M_S = 1.1  # wider, so that the second detection of a fast walker is matched

# Track deletion. A tentative track has had only one detection.
MAX_MISSED_S = 2.0  # without a detection while the track's position is in view
MAX_TENTATIVE_MISSED_S = 0.6
MAX_UNDETECTED_S = 30.0  # without a detection, whether in view or not
MAX_TICK_WEIGHT_S = 0.5  # one tick adds at most this to `missed_s`; longer ticks also reduce `TENTATIVE_COST`

# Association costs are negative log densities per square meter.
BIRTH_COST = 6.0
TENTATIVE_COST = 2.5
MISS_COST_PER_S = 1.0
STUDENT_T_DOF = 8  # of the distribution of innovations
GATE_SIGMAS = 4
JPDA_WEIGHT = 0.7  # the remaining weight goes to the hard assignment
BELIEF_PROPAGATION_ITERATIONS = 6
MIN_UPDATE_WEIGHT = 0.01

TRACK_DTYPE = np.dtype(
    [
        ("id", np.int64),
        ("state", float, 4),  # x, y, x velocity, y velocity
        ("covariance", float, (4, 4)),
        ("hit_count", np.int64),
        ("created_at_s", float),
        ("detected_at_s", float),  # the timestamp of the last detection
        ("missed_s", float),  # the time in view since the last detection
    ]
)


class _Candidates(NamedTuple):
    """The (track, detection) pairs that pass the gate, sorted by track index."""

    track_indices: np.ndarray
    detection_indices: np.ndarray
    innovations: np.ndarray  # (pairs, 2)
    precisions: np.ndarray  # (pairs, 2, 2): the inverse innovation covariances
    costs: np.ndarray  # relative to `BIRTH_COST`, so a negative cost favors the match


class Tracker:
    """A multi-object tracker for floor positions.

    Attributes:
        tracks: An array of `TRACK_DTYPE` in ascending order of id. `update` replaces it, and does not modify it.
    """

    def __init__(self) -> None:
        self.tracks = np.zeros(0, TRACK_DTYPE)
        self._next_id = 1
        self._timestamp_s = -math.inf

    def update(
        self,
        timestamp_s: float,
        positions: np.ndarray,
        covariances: np.ndarray,
        is_observed: Callable[[np.ndarray], np.ndarray] | None = None,
    ) -> np.ndarray:
        """Advance the tracks by one tick. All tracks are deleted if time goes backward.

        Args:
            timestamp_s: The tick's timestamp.
            positions: (n, 2) detections in meters.
            covariances: (n, 2, 2) measurement noise covariances.
            is_observed: Maps (m, 2) positions to whether this tick had them in view. By default, all are in view.

        Returns:
            (n,): the index in `tracks` of each detection's track.
        """
        elapsed_s = timestamp_s - self._timestamp_s
        self._timestamp_s = timestamp_s
        tracks = self.tracks[self._compute_alive_mask() & (elapsed_s >= 0)]
        track_indices = np.full(len(positions), -1)
        if len(tracks):
            _predict_states(tracks, elapsed_s)
            candidates = _find_candidates(tracks, positions, covariances, elapsed_s)
            is_assigned = _solve_assignment(candidates, len(tracks), len(positions))
            is_in_view = is_observed(tracks["state"][:, :2]) if is_observed else 1
            tracks["missed_s"] += min(elapsed_s, MAX_TICK_WEIGHT_S) * is_in_view
            weights = JPDA_WEIGHT * _compute_marginal_probabilities(candidates) + (1 - JPDA_WEIGHT) * is_assigned
            _correct_states(tracks, candidates, weights)

            matched_indices = candidates.track_indices[is_assigned]
            track_indices[candidates.detection_indices[is_assigned]] = matched_indices
            tracks["hit_count"][matched_indices] += 1
            tracks["detected_at_s"][matched_indices] = timestamp_s
            tracks["missed_s"][matched_indices] = 0
        is_unmatched = track_indices < 0
        if is_unmatched.any():
            track_indices[is_unmatched] = len(tracks) + np.arange(is_unmatched.sum())
            tracks = np.concatenate([tracks, self._create_tracks(positions[is_unmatched], covariances[is_unmatched])])
        self.tracks = tracks
        return track_indices

    def _compute_alive_mask(self) -> np.ndarray:
        max_missed_s = np.where(self.tracks["hit_count"] > 1, MAX_MISSED_S, MAX_TENTATIVE_MISSED_S)
        undetected_s = self._timestamp_s - self.tracks["detected_at_s"]
        return (self.tracks["missed_s"] < max_missed_s) & (undetected_s < MAX_UNDETECTED_S)

    def _create_tracks(self, positions: np.ndarray, covariances: np.ndarray) -> np.ndarray:
        tracks = np.zeros(len(positions), TRACK_DTYPE)
        tracks["id"] = self._next_id + np.arange(len(tracks))
        tracks["state"][:, :2] = positions
        tracks["covariance"][:, :2, :2] = covariances
        tracks["covariance"][:, 2:, 2:] = INITIAL_VELOCITY_STD_M_S**2 * np.eye(2)
        tracks["hit_count"] = 1
        tracks["created_at_s"] = self._timestamp_s
        tracks["detected_at_s"] = self._timestamp_s
        self._next_id += len(tracks)
        return tracks


def _predict_states(tracks: np.ndarray, elapsed_s: float) -> None:
    """Apply the Kalman prediction to `tracks` in place.

    The velocity is an Ornstein-Uhlenbeck process: it decays, so that an undetected track does not drift far.
    """
    tau_s = VELOCITY_TIME_CONSTANT_S
    decay = math.exp(-elapsed_s / tau_s)
    position_variance = tau_s * (2 * elapsed_s - tau_s * (1 - decay) * (3 - decay))
    cross_covariance = tau_s * (1 - decay) ** 2
    transition = np.zeros((4, 4))
    process_noise = np.zeros((4, 4))
    for axis_block in (np.s_[::2, ::2], np.s_[1::2, 1::2]):
        transition[axis_block] = [[1, tau_s * (1 - decay)], [0, decay]]
        process_noise[axis_block] = [[position_variance, cross_covariance], [cross_covariance, 1 - decay**2]]
    tracks["state"] = tracks["state"] @ transition.T
    tracks["covariance"] = transition @ tracks["covariance"] @ transition.T + VELOCITY_STD_M_S**2 * process_noise


def _find_candidates(
    tracks: np.ndarray, positions: np.ndarray, covariances: np.ndarray, elapsed_s: float
) -> _Candidates:
    """Gate the detections at `GATE_SIGMAS`, and compute each remaining pair's cost under a Student's t likelihood."""
    track_positions = tracks["state"][:, :2]
    track_covariances = tracks["covariance"][:, :2, :2]
    max_variances = _compute_variance_bounds(track_covariances) + _compute_variance_bounds(covariances).max(initial=0)
    is_in_gate = cdist(track_positions, positions, "sqeuclidean") < GATE_SIGMAS**2 * max_variances[:, None]
    track_indices, detection_indices = np.divmod(np.flatnonzero(is_in_gate), max(len(positions), 1))

    innovations = positions[detection_indices] - track_positions[track_indices]
    xx, xy, _, yy = (track_covariances[track_indices] + covariances[detection_indices]).reshape(-1, 4).T
    determinants = xx * yy - xy**2
    precisions = (np.array([yy, -xy, -xy, xx]) / determinants).T.reshape(-1, 2, 2)
    squared_mahalanobis = np.einsum("pi,pij,pj->p", innovations, precisions, innovations)
    log_normalizers = np.log(2 * math.pi * np.sqrt(determinants))
    likelihood_costs = (STUDENT_T_DOF + 2) / 2 * np.log1p(squared_mahalanobis / STUDENT_T_DOF) + log_normalizers

    tentative_cost = TENTATIVE_COST * MAX_TICK_WEIGHT_S / max(elapsed_s, MAX_TICK_WEIGHT_S)
    track_costs = tentative_cost * (tracks["hit_count"] == 1) + MISS_COST_PER_S * tracks["missed_s"]
    costs = likelihood_costs + track_costs[track_indices] - BIRTH_COST
    return _Candidates(track_indices, detection_indices, innovations, precisions, costs)


def _compute_variance_bounds(covariances: np.ndarray) -> np.ndarray:
    """Return an upper bound (Gershgorin's) on the largest eigenvalue of each of (n, 2, 2) `covariances`."""
    return np.maximum(covariances[:, 0, 0], covariances[:, 1, 1]) + np.abs(covariances[:, 0, 1])


def _solve_assignment(candidates: _Candidates, track_count: int, detection_count: int) -> np.ndarray:
    """Return (pairs,) bool: the pairs of the minimum-cost assignment."""
    cost_matrix = np.zeros((track_count, detection_count))
    cost_matrix[candidates.track_indices, candidates.detection_indices] = np.minimum(candidates.costs, 0)
    rows, columns = linear_sum_assignment(cost_matrix)
    detection_by_track = np.full(track_count, -1)
    detection_by_track[rows] = columns
    return (detection_by_track[candidates.track_indices] == candidates.detection_indices) & (candidates.costs < 0)


def _compute_marginal_probabilities(candidates: _Candidates) -> np.ndarray:
    """Return each pair's probability over all assignments, by loopy belief propagation (Williams and Lau, 2014)."""

    def compute_normalizers(values: np.ndarray, group_indices: np.ndarray) -> np.ndarray:
        """Return, for each pair, 1 (the unmatched hypothesis) plus the sum of `values` over its group."""
        return 1 + np.bincount(group_indices, values)[group_indices]

    likelihood_ratios = np.exp(-candidates.costs)
    beliefs = likelihood_ratios
    for _ in range(BELIEF_PROPAGATION_ITERATIONS):
        messages = likelihood_ratios / (compute_normalizers(beliefs, candidates.track_indices) - beliefs)
        beliefs = likelihood_ratios / (compute_normalizers(messages, candidates.detection_indices) - messages)
    return beliefs / compute_normalizers(beliefs, candidates.track_indices)


def _correct_states(tracks: np.ndarray, candidates: _Candidates, weights: np.ndarray) -> None:
    """Update `tracks` in place to the mean and covariance of the weighted mixture of their pairs' Kalman updates."""
    is_significant = weights > MIN_UPDATE_WEIGHT
    track_indices = candidates.track_indices[is_significant]
    if not len(track_indices):
        return
    weights = weights[is_significant, None, None]
    cross_covariances = tracks["covariance"][track_indices, :, :2]
    kalman_gains = cross_covariances @ candidates.precisions[is_significant]
    corrections = kalman_gains @ candidates.innovations[is_significant, :, None]
    covariance_terms = corrections * corrections.swapaxes(1, 2) - kalman_gains @ cross_covariances.swapaxes(1, 2)

    updated_indices, first_pair_indices = np.unique(track_indices, return_index=True)
    mean_corrections = np.add.reduceat(weights * corrections, first_pair_indices)
    mean_covariance_terms = np.add.reduceat(weights * covariance_terms, first_pair_indices)
    tracks["state"][updated_indices] += mean_corrections[..., 0]
    tracks["covariance"][updated_indices] += mean_covariance_terms - mean_corrections * mean_corrections.swapaxes(1, 2)
