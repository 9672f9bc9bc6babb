"""Warns when the cameras, the view limit or the tick rate cannot meet the rig's coverage settings, zones or lines."""

import logging
from collections import deque
from collections.abc import Mapping

import numpy as np

from edge.config.regions import LINE_BAND_HALF_WIDTH_M
from edge.config.rig import DetectionRig
from edge.geometry.camera_model import Calibration
from edge.geometry.visibility import MIN_BLIND_FRACTION
from edge.selection.coverage import TIME_TOLERANCE_S
from edge.selection.detection_loop import DetectionLoop, DetectionResult
from edge.tracking.counter import PeopleCounter

logger = logging.getLogger(__name__)

WINDOW_TICK_COUNT = 30
MIN_PERIOD_INCREASE_RATIO = 1.2


def warn_about_coverage(loop: DetectionLoop, available_mask: np.ndarray) -> None:
    """Log the coverage limitations that are known at startup, given a (cameras,) mask of available cameras."""
    blind_fraction = 1 - loop.coverage.compute_covered_fraction(available_mask)
    if blind_fraction >= MIN_BLIND_FRACTION:
        logger.warning("No camera sees %.0f%% of the floor.", 100 * blind_fraction)
    if not loop.enforces_coverage:
        return
    _warn_about_period(loop, loop.coverage.compute_period_s(available_mask, loop.config.tick_s))
    max_views = loop.config.max_views
    line_view_count = loop.coverage.count_priority_views(available_mask)
    if max_views <= line_view_count and max_views < available_mask.sum():
        logger.warning(
            "Observing the lines on every tick and also covering the rest of the floor requires %d views. "
            "With %d, crossings may be missed.",
            line_view_count + 1,
            max_views,
        )


def warn_about_regions(rig: DetectionRig, calibrations: Mapping[str, Calibration], counter: PeopleCounter) -> None:
    """Log each zone and line of `rig` that all cameras together do not see entirely."""
    for zone_name, coverage in counter.compute_max_zone_coverages().items():
        if not coverage.is_sufficient:
            logger.warning("Zone %s is not visible inside floor.area, so its occupancy is always unknown.", zone_name)
        elif 1 - coverage.fraction >= MIN_BLIND_FRACTION:
            logger.warning(
                "Only %.0f%% of zone %s is visible inside floor.area. Its occupancy excludes the rest.",
                100 * coverage.fraction,
                zone_name,
            )
    line_coverages = counter.compute_max_line_coverages()
    for line in rig.lines:
        if not line_coverages[line.name].is_sufficient:
            logger.warning(
                "Line %s is not visible on both sides inside floor.area, so it is always unobserved. "
                "Move it, or extend floor.area.",
                line.name,
            )
        elif blind_sides := line.find_blind_sides(rig.floor, calibrations):
            logger.warning(
                "Line %s lacks %g m of floor in view on its %s side, so crossings may be missed. "
                "Move it, or extend floor.area.",
                line.name,
                LINE_BAND_HALF_WIDTH_M,
                " and ".join(blind_sides),
            )


def _warn_about_period(loop: DetectionLoop, period_s: float) -> None:
    if period_s > loop.config.coverage_s + TIME_TOLERANCE_S:
        logger.warning(
            "With %d of %d views, the coverage period is %.3g s, which exceeds coverage_s (%g s). "
            "Increase the number of views or the tick rate.",
            loop.config.max_views,
            len(loop.detector.camera_ids),
            period_s,
            loop.config.coverage_s,
        )


class CoveragePeriodMonitor:
    """Warns when slow ticks or a masked camera lengthen the coverage period.

    The period must exceed the longest one so far by `MIN_PERIOD_INCREASE_RATIO` on `WINDOW_TICK_COUNT` ticks in a row.
    """

    def __init__(self, loop: DetectionLoop) -> None:
        self._loop = loop
        all_cameras_mask = np.ones(len(loop.detector.camera_ids), bool)
        self._longest_period_s = loop.coverage.compute_period_s(all_cameras_mask, loop.config.tick_s)
        # The initial zero suppresses warnings until the window is full.
        self._recent_periods_s: deque[float] = deque([0], maxlen=WINDOW_TICK_COUNT)

    def update(self, result: DetectionResult) -> None:
        """Record the coverage period of one tick, and warn if the increase is sustained."""
        self._recent_periods_s.append(result.period_s)
        sustained_period_s = min(self._recent_periods_s)
        if self._loop.enforces_coverage and sustained_period_s > MIN_PERIOD_INCREASE_RATIO * self._longest_period_s:
            self._longest_period_s = sustained_period_s
            _warn_about_period(self._loop, sustained_period_s)
