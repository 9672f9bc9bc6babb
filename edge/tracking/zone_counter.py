"""Detect zone entries and exits, with hysteresis so that position noise at a boundary causes no transition."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import shapely

from edge.config.regions import Zone
from edge.tracking.presence import EndReason, TrackEnd
from edge.tracking.track_table import TrackTable

HYSTERESIS_M = 0.15  # a track enters this far inside the boundary, and exits this far outside it


@dataclass(frozen=True)
class ZoneTransition:
    """One track's entry into a zone or, if `dwell_s` is set, its exit."""

    zone_name: str
    track_id: int
    dwell_s: float | None = None
    is_lost: bool = False  # tracking failed while the track was inside the zone and in view
    is_partial: bool = False  # the visit's start or end was not observed, so its dwell time is a lower bound


class ZoneCounter:
    """Keeps the time at which each track entered each of `zones`, and whether that entry was observed."""

    def __init__(self, zones: Sequence[Zone]) -> None:
        self._zone_names = [zone.name for zone in zones]
        self._entry_polygons = np.array([_shrink_polygon(zone.geometry) for zone in zones], object)
        self._exit_polygons = shapely.buffer(np.array([zone.geometry for zone in zones], object), HYSTERESIS_M)
        shapely.prepare(self._entry_polygons)
        shapely.prepare(self._exit_polygons)
        self._bounds = shapely.bounds(self._exit_polygons).T
        self._entry_times_s = TrackTable(np.full(len(zones), np.nan))  # NaN while the track is outside the zone
        self._partial_flags = TrackTable(np.zeros(len(zones), bool))

    def get_inside_mask(self, track_ids: np.ndarray) -> np.ndarray:
        """Return (n, zones) bool: the zones that each of `track_ids` has entered and not exited."""
        return np.isfinite(self._entry_times_s.get_rows(track_ids))

    def update(
        self, track_ids: np.ndarray, positions: np.ndarray, timestamp_s: float, is_partial: np.ndarray
    ) -> list[ZoneTransition]:
        """Record the (n, 2) `positions` of the (n,) distinct `track_ids`, and return their entries and exits.

        `is_partial` is (n, zones) bool: where a track may have been inside the zone before this tick.
        """
        entry_times_s = self._entry_times_s.get_rows(track_ids)
        was_inside = np.isfinite(entry_times_s)
        has_changed = self._compute_inside_mask(positions, was_inside) != was_inside
        if not has_changed.any():
            return []
        partial_flags = np.where(was_inside, self._partial_flags.get_rows(track_ids), is_partial)
        transitions = [
            ZoneTransition(
                self._zone_names[zone_index],
                int(track_ids[row]),
                dwell_s=float(timestamp_s - entry_times_s[row, zone_index]) if was_inside[row, zone_index] else None,
                is_partial=bool(partial_flags[row, zone_index]),
            )
            for row, zone_index in np.argwhere(has_changed)
        ]
        entry_times_s[has_changed] = np.where(was_inside[has_changed], np.nan, timestamp_s)
        self._entry_times_s.set_rows(track_ids, entry_times_s)
        self._partial_flags.set_rows(track_ids, partial_flags)
        return transitions

    def end_visits(self, track_ends: Sequence[TrackEnd]) -> list[ZoneTransition]:
        """Delete the tracks, and return an exit, at the track's last detection time, for each zone that one was in."""
        if not track_ends:
            return []
        track_ids = np.array([end.track_id for end in track_ends])
        entry_times_s = self._entry_times_s.get_rows(track_ids)
        partial_flags = self._partial_flags.get_rows(track_ids)
        self._entry_times_s.delete_rows(track_ids)
        self._partial_flags.delete_rows(track_ids)
        return [
            ZoneTransition(
                self._zone_names[zone_index],
                end.track_id,
                dwell_s=float(end.detected_at_s - entry_times_s[row, zone_index]),
                is_lost=end.reason is EndReason.LOST,
                is_partial=end.reason is not EndReason.EXITED or bool(partial_flags[row, zone_index]),
            )
            for row, end in enumerate(track_ends)
            for zone_index in np.flatnonzero(np.isfinite(entry_times_s[row]))
        ]

    def _compute_inside_mask(self, positions: np.ndarray, was_inside: np.ndarray) -> np.ndarray:
        """Return (n, zones) bool. Only positions within a zone's bounding box are tested against its polygon."""
        x, y = positions.T
        min_x, min_y, max_x, max_y = self._bounds
        is_in_bounds = (x[:, None] > min_x) & (x[:, None] < max_x) & (y[:, None] > min_y) & (y[:, None] < max_y)
        rows, zone_indices = np.nonzero(is_in_bounds)
        polygons = np.where(
            was_inside[rows, zone_indices], self._exit_polygons[zone_indices], self._entry_polygons[zone_indices]
        )
        is_inside = np.zeros_like(was_inside)
        is_inside[rows, zone_indices] = shapely.contains_xy(polygons, x[rows], y[rows])
        return is_inside


def _shrink_polygon(polygon: shapely.Polygon) -> shapely.Geometry:
    """Erode `polygon` by `HYSTERESIS_M`, or by less if it is narrow, so that it keeps about half of its width."""
    return polygon.buffer(-min(HYSTERESIS_M, polygon.area / polygon.length / 2))
