"""Turn each tick's detections into tracks, occupancy counts, zone transitions and line crossings."""

import functools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from edge.config.regions import Regions
from edge.geometry.camera_model import Calibration
from edge.geometry.floor import Floor
from edge.geometry.floor_grid import FloorGrid
from edge.tracking.floor_visibility import FloorVisibility
from edge.tracking.line_counter import LineCounter, LineCrossing
from edge.tracking.presence import CONFIRMATION_S, EndReason, PresenceTable
from edge.tracking.region_coverage import Coverage, RegionCoverage, sample_line, sample_polygon
from edge.tracking.tracker import Tracker
from edge.tracking.zone_counter import ZoneCounter, ZoneTransition

DETECTION_STD_M = 0.16
MAX_CROSSING_GAP_S = 2.5  # after a longer gap, a detection on the other side of a line may be another person
MAX_LINE_IDLE_S = 1.0  # a camera covers a line for this long after its last use, whatever the coverage period
MAX_TICK_GAP_PERIODS = 1.5  # a longer gap between ticks, in coverage periods, is an outage
MAX_OUTAGE_S = 4.0  # an outage that exceeds the coverage period by more than this ends every zone visit


@dataclass(frozen=True)
class Occupancy:
    """The number of people in the floor area or in a zone."""

    people_count: int | None  # None means unknown
    coverage: float  # the fraction of the region that was observed within the coverage period


UNKNOWN_OCCUPANCY = Occupancy(None, 0)


@dataclass(frozen=True)
class CountResult:
    """The tracking and counting output of one tick."""

    track_ids: np.ndarray  # (detections,)
    velocities: np.ndarray  # (detections, 2), in meters per second
    floor: Occupancy
    zones: dict[str, Occupancy]  # by zone name
    lines: dict[str, Coverage]  # by line name
    zone_transitions: list[ZoneTransition]
    crossings: list[LineCrossing]


class PeopleCounter:
    """Tracks detections, and counts them on the floor, in zones and across lines.

    A zone's known occupancy always equals its entries minus its exits. Per-region sequences have the floor first, and
    then the zones.

    Args:
        regions: The zones and counting lines.
        grid: The grid on which camera visibility is computed.
        floor: The floor to count on; it may be a subset of the grid's area.
        calibrations: By camera id.
    """

    def __init__(
        self, regions: Regions, grid: FloorGrid, floor: Floor, calibrations: Mapping[str, Calibration]
    ) -> None:
        self._visibility = FloorVisibility(grid, floor, calibrations)
        self._tracker = Tracker()
        self._presence = PresenceTable(self._visibility)
        self._zone_counter = ZoneCounter(regions.zones)
        self._line_counter = LineCounter(regions.lines)
        self._zone_names = [zone.name for zone in regions.zones]
        self._line_names = [line.name for line in regions.lines]

        polygons = [floor.polygon, *(zone.geometry for zone in regions.zones)]
        self._region_coverage = RegionCoverage([sample_polygon(polygon, self._visibility) for polygon in polygons])
        self._line_coverage = RegionCoverage([sample_line(line, self._visibility) for line in regions.lines])

        self._covered_since_s = np.full(len(polygons), np.inf)
        self._known_mask = np.zeros(len(polygons), bool)
        self._last_used_s = np.full(len(calibrations), -np.inf)
        self._last_timestamp_s = -np.inf
        self._outage_started_at_s = -np.inf
        self._period_s = 0.0

    def compute_max_zone_coverages(self) -> dict[str, Coverage]:
        """Return each zone's coverage by all cameras together, by name."""
        _, *coverages = self._region_coverage.compute_coverages(np.ones(len(self._last_used_s), bool))
        return dict(zip(self._zone_names, coverages, strict=True))

    def compute_max_line_coverages(self) -> dict[str, Coverage]:
        """Return each line's coverage by all cameras together, by name."""
        coverages = self._line_coverage.compute_coverages(np.ones(len(self._last_used_s), bool))
        return dict(zip(self._line_names, coverages, strict=True))

    def update(
        self,
        timestamp_s: float,
        positions: np.ndarray,
        camera_ids: Collection[str],
        recent_camera_ids: Collection[str],
        period_s: float = 1.0,
    ) -> CountResult:
        """Process one tick.

        Args:
            timestamp_s: The tick's timestamp.
            positions: (n, 2) detections in meters.
            camera_ids: The cameras that this tick used.
            recent_camera_ids: The cameras that were used within the coverage period, and are not masked.
            period_s: The coverage period.
        """
        self._period_s = period_s
        transitions = []
        if not 0 <= timestamp_s - self._last_timestamp_s <= MAX_TICK_GAP_PERIODS * period_s:
            transitions = self.handle_outage(timestamp_s)
        self._last_timestamp_s = timestamp_s
        camera_mask = self._visibility.create_camera_mask(camera_ids)
        recent_mask = self._visibility.create_camera_mask(recent_camera_ids)
        self._last_used_s[camera_mask] = timestamp_s

        previous_tracks = self._tracker.tracks
        covariances = np.broadcast_to(DETECTION_STD_M**2 * np.eye(2), (len(positions), 2, 2))
        is_observed = functools.partial(self._visibility.is_observed, camera_mask)
        track_indices = self._tracker.update(timestamp_s, positions, covariances, is_observed)
        detected_tracks = self._tracker.tracks[track_indices]
        transitions += self._expire_tracks(previous_tracks, recent_mask)
        transitions += self._update_zones(detected_tracks)
        crossings = self._line_counter.update(detected_tracks["id"], detected_tracks["state"][:, :2])

        floor_occupancy, *zone_occupancies = self._compute_occupancies(recent_mask)
        line_camera_mask = recent_mask & (timestamp_s - self._last_used_s <= MAX_LINE_IDLE_S)
        line_coverages = self._line_coverage.compute_coverages(line_camera_mask)
        return CountResult(
            track_ids=detected_tracks["id"],
            velocities=detected_tracks["state"][:, 2:],
            floor=floor_occupancy,
            zones=dict(zip(self._zone_names, zone_occupancies, strict=True)),
            lines=dict(zip(self._line_names, line_coverages, strict=True)),
            zone_transitions=transitions,
            crossings=crossings,
        )

    def handle_outage(self, timestamp_s: float) -> list[ZoneTransition]:
        """Record that nothing was observed from the last tick to `timestamp_s`, and return the resulting zone exits.

        Every occupancy is then unknown until its region has been counted again.
        """
        self._covered_since_s[:] = np.inf
        self._known_mask[:] = False
        self._last_used_s[:] = -np.inf
        self._outage_started_at_s = self._last_timestamp_s
        if 0 <= timestamp_s - self._last_timestamp_s <= self._period_s + MAX_OUTAGE_S:
            return []
        track_ends = self._presence.remove_tracks(self._tracker.tracks, EndReason.UNOBSERVED)
        return self._zone_counter.end_visits(track_ends)

    def _expire_tracks(self, previous_tracks: np.ndarray, recent_mask: np.ndarray) -> list[ZoneTransition]:
        """Drop the state of deleted and stale tracks, and return the zone exits of those no longer counted."""
        timestamp_s = self._last_timestamp_s
        tracks = self._tracker.tracks
        is_deleted = ~np.isin(previous_tracks["id"], tracks["id"], assume_unique=True)
        is_stale = timestamp_s - previous_tracks["detected_at_s"] > MAX_CROSSING_GAP_S
        self._line_counter.remove_tracks(previous_tracks["id"][is_deleted | is_stale])

        all_tracks = np.concatenate([tracks, previous_tracks[is_deleted]]) if is_deleted.any() else tracks
        track_ends = self._presence.remove_expired_tracks(
            all_tracks, np.arange(len(all_tracks)) >= len(tracks), timestamp_s, self._period_s, recent_mask
        )
        # A track that has not been detected since before an outage may have left during it.
        track_ends = [
            end._replace(reason=EndReason.UNOBSERVED) if end.detected_at_s <= self._outage_started_at_s else end
            for end in track_ends
        ]
        return self._zone_counter.end_visits(track_ends)

    def _update_zones(self, detected_tracks: np.ndarray) -> list[ZoneTransition]:
        """Count the confirmed tracks among `detected_tracks`, and return their zone entries and exits."""
        tracks = detected_tracks[detected_tracks["detected_at_s"] - detected_tracks["created_at_s"] >= CONFIRMATION_S]
        is_new = ~self._presence.is_counted(tracks)
        has_appeared = self._presence.add_detections(tracks)
        is_partial = has_appeared[:, None] | (is_new[:, None] & ~self._known_mask[1:])
        return self._zone_counter.update(tracks["id"], tracks["state"][:, :2], self._last_timestamp_s, is_partial)

    def _compute_occupancies(self, recent_mask: np.ndarray) -> list[Occupancy]:
        """Return the occupancy of each region, given the cameras that were used within the coverage period."""
        tracks = self._tracker.tracks
        tracks = tracks[self._presence.is_counted(tracks)]
        inside_mask = np.column_stack([np.ones(len(tracks), bool), self._zone_counter.get_inside_mask(tracks["id"])])
        coverages = self._region_coverage.compute_coverages(recent_mask)
        self._update_known_mask(coverages, tracks["detected_at_s"], inside_mask)
        regions = zip(inside_mask.sum(axis=0).tolist(), coverages, self._known_mask.tolist(), strict=True)
        return [
            Occupancy(people_count if is_known else None, coverage.fraction)
            for people_count, coverage, is_known in regions
        ]

    def _update_known_mask(
        self, coverages: Sequence[Coverage], detected_at_s: np.ndarray, inside_mask: np.ndarray
    ) -> None:
        """Mark the regions that are covered, and have been counted again since their coverage was last insufficient.

        That requires a second observation of the region, which confirms the new tracks in it, and a new detection of
        every track that is still counted in it. `inside_mask` is (tracks, regions), and `detected_at_s` is (tracks,).
        """
        is_covered = np.array([coverage.is_sufficient for coverage in coverages])
        self._covered_since_s = np.where(is_covered, np.minimum(self._covered_since_s, self._last_timestamp_s), np.inf)
        self._known_mask &= is_covered
        for region_index in np.flatnonzero(is_covered & ~self._known_mask):
            covered_since_s = self._covered_since_s[region_index]
            confirming_mask = self._last_used_s - covered_since_s >= CONFIRMATION_S
            is_confirmed = self._region_coverage.compute_coverages(confirming_mask)[region_index].is_sufficient
            has_stale_track = (detected_at_s[inside_mask[:, region_index]] < covered_since_s).any()
            self._known_mask[region_index] = is_confirmed and not has_stale_track
