"""Decide which tracks are counted as people, and why a track stops being counted."""

from enum import Enum, auto
from typing import NamedTuple

import numpy as np
import shapely

from edge.tracking.floor_visibility import FloorVisibility
from edge.tracking.track_table import TrackTable
from edge.tracking.tracker import MAX_MISSED_S

CONFIRMATION_S = 0.35  # a track that has been detected over a shorter time may be a false positive
MISSED_TIMEOUT_S = 0.7  # a track that is missed in view for this long is no longer counted
MISSED_TIMEOUT_AGE_RATIO = 0.1  # an older track that is not exiting gets this fraction of its age, until it is deleted
EXTRAPOLATION_S = 1.0  # a track passes the area's edge if its velocity takes it there within this time


class EndReason(Enum):
    """Why a track is no longer counted."""

    EXITED = auto()  # it moved out of the floor area
    LOST = auto()  # it was in view and was not detected: a tracking failure
    UNOBSERVED = auto()  # its position was not in view


class TrackEnd(NamedTuple):
    """The end of the period in which a track was counted."""

    track_id: int
    detected_at_s: float
    reason: EndReason


class PresenceTable:
    """The counted tracks. A track is counted from each confirmed detection until one of the `EndReason`s applies.

    Every `tracks` argument is an array of the tracker's `TRACK_DTYPE`.
    """

    def __init__(self, visibility: FloorVisibility) -> None:
        self._visibility = visibility
        self._area = visibility.floor.polygon
        shapely.prepare(self._area)
        # A row has the position at the last detection and its extrapolation, and is NaN if the track is not counted.
        self._paths = TrackTable(np.full((2, 2), np.nan))

    def is_counted(self, tracks: np.ndarray) -> np.ndarray:
        """Return (n,) bool: which of `tracks` are counted."""
        return np.isfinite(self._paths.get_rows(tracks["id"])[:, 0, 0])

    def add_detections(self, tracks: np.ndarray) -> np.ndarray:
        """Count the confirmed `tracks` that this tick detected.

        Returns:
            (n,) bool: the tracks that were not counted before, and did not come from outside the floor area.
        """
        positions = tracks["state"][:, :2]
        velocities = tracks["state"][:, 2:]
        origins = positions - (CONFIRMATION_S + EXTRAPOLATION_S) * velocities
        has_appeared = ~self.is_counted(tracks)
        has_appeared[has_appeared] = shapely.intersects_xy(self._area, *origins[has_appeared].T)
        self._paths.set_rows(tracks["id"], np.stack([positions, positions + EXTRAPOLATION_S * velocities], axis=1))
        return has_appeared

    def remove_expired_tracks(
        self, tracks: np.ndarray, is_deleted: np.ndarray, timestamp_s: float, period_s: float, camera_mask: np.ndarray
    ) -> list[TrackEnd]:
        """Stop counting those of `tracks` that are deleted, have exited, or have been undetected for too long.

        Args:
            tracks: The tracks, including those that this tick deleted.
            is_deleted: (n,) bool.
            timestamp_s: The tick's timestamp.
            period_s: The coverage period, for which a position may normally be out of view.
            camera_mask: The cameras that were used within `period_s`.
        """
        is_expired = is_deleted | (timestamp_s - tracks["detected_at_s"] > period_s + MAX_MISSED_S)
        is_candidate = (is_expired | (tracks["missed_s"] >= MISSED_TIMEOUT_S)) & self.is_counted(tracks)
        if not is_candidate.any():
            return []
        tracks = tracks[is_candidate]
        paths = self._paths.get_rows(tracks["id"])
        has_exited = ~shapely.intersects_xy(self._area, *paths[:, 1].T)
        is_unobserved = self._visibility.is_uncovered(camera_mask, paths).any(axis=1)
        ages_s = tracks["detected_at_s"] - tracks["created_at_s"]
        has_ended = is_expired[is_candidate] | (tracks["missed_s"] >= MISSED_TIMEOUT_AGE_RATIO * ages_s)
        return [
            *self.remove_tracks(tracks[has_exited], EndReason.EXITED),
            *self.remove_tracks(tracks[has_ended & is_unobserved], EndReason.UNOBSERVED),
            *self.remove_tracks(tracks[has_ended], EndReason.LOST),
        ]

    def remove_tracks(self, tracks: np.ndarray, reason: EndReason) -> list[TrackEnd]:
        """Stop counting `tracks`. Those that are not counted are ignored."""
        tracks = tracks[self.is_counted(tracks)]
        self._paths.delete_rows(tracks["id"])
        return [TrackEnd(int(track["id"]), float(track["detected_at_s"]), reason) for track in tracks]
