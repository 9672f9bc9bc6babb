"""The `zones` and `lines` sections of the rig file. Coordinates are on the floor, in meters."""

import math
from collections.abc import Mapping, Sequence
from typing import Annotated

import numpy as np
import shapely
from pydantic import AfterValidator, Field, model_validator

from edge.config.fields import Name
from edge.geometry.camera_model import Calibration
from edge.geometry.floor import Floor, Outline, lift_to_heights
from edge.geometry.visibility import BODY_HEIGHTS_M, WAIST_INDEX, is_visible
from edge.utils.validation import ConfigError, ConfigModel

MAX_REGION_COUNT = 100  # Applies to zones and to lines separately.
MIN_LINE_LENGTH_M = 0.3
MAX_LINE_LENGTH_M = 1000
LINE_BAND_HALF_WIDTH_M = 0.6  # Counting a crossing requires visibility up to this distance on both sides.
LINE_SAMPLE_COUNT = 50
MIN_VISIBLE_FRACTION = 0.8
BOUNDARY_TOLERANCE_M = 1e-6


class Zone(ConfigModel):
    """A named polygon in which people are counted."""

    name: Name
    polygon: Outline

    @property
    def geometry(self) -> shapely.Polygon:
        """The zone as a Shapely polygon."""
        return shapely.Polygon(self.polygon)


class CountingLine(ConfigModel):
    """A named segment whose crossings are counted. With x right and y up, `in` is left of `start` to `end`."""

    name: Name
    start: tuple[float, float]
    end: tuple[float, float]

    @model_validator(mode="after")
    def _validate_length(self) -> "CountingLine":
        if not MIN_LINE_LENGTH_M <= math.dist(self.start, self.end) <= MAX_LINE_LENGTH_M:
            raise ConfigError(
                ("end",), f"the line's length must be from {MIN_LINE_LENGTH_M} to {MAX_LINE_LENGTH_M} m; use meters"
            )
        return self

    @property
    def geometry(self) -> shapely.LineString:
        """The line as a Shapely segment."""
        return shapely.LineString([self.start, self.end])

    @property
    def band(self) -> shapely.Polygon:
        """The rectangle around the line in which people must be visible."""
        return self.geometry.buffer(LINE_BAND_HALF_WIDTH_M, cap_style="flat")

    @property
    def inward_normal(self) -> np.ndarray:
        """The unit normal that points to the `in` side."""
        dx, dy = np.subtract(self.end, self.start)
        return np.array([-dy, dx]) / math.hypot(dx, dy)

    def find_blind_sides(self, floor: Floor, calibrations: Mapping[str, Calibration]) -> list[str]:
        """Return the sides, of `in` and `out`, on which too little of the band's edge is walkable and visible."""
        line_points = np.linspace(self.start, self.end, LINE_SAMPLE_COUNT)
        # The line's ends may extend into walls.
        line_points = line_points[shapely.intersects_xy(floor.walkable_area, *line_points.T)]
        offset_m = LINE_BAND_HALF_WIDTH_M - BOUNDARY_TOLERANCE_M
        normals = {"in": self.inward_normal, "out": -self.inward_normal}
        return [
            side
            for side, normal in normals.items()
            if not _is_covered(line_points + offset_m * normal, floor, calibrations)
        ]


def _is_covered(positions: np.ndarray, floor: Floor, calibrations: Mapping[str, Calibration]) -> bool:
    """Return True if more than `MIN_VISIBLE_FRACTION` of `positions` are walkable and visible at waist height."""
    (waist_points,) = lift_to_heights(positions, [BODY_HEIGHTS_M[WAIST_INDEX]])
    visibility_masks = [is_visible(calibration, floor, waist_points) for calibration in calibrations.values()]
    coverage_mask = np.any(visibility_masks, axis=0) & shapely.intersects_xy(floor.walkable_area, *positions.T)
    return bool(coverage_mask.sum() > MIN_VISIBLE_FRACTION * len(positions))


def _validate_unique_names(regions: Sequence[Zone | CountingLine]) -> Sequence[Zone | CountingLine]:
    names = [region.name for region in regions]
    for index, name in enumerate(names):
        if name in names[:index]:
            raise ConfigError((index, "name"), "duplicate name; choose a unique one")
    return regions


Zones = Annotated[list[Zone], Field(max_length=MAX_REGION_COUNT), AfterValidator(_validate_unique_names)]
Lines = Annotated[list[CountingLine], Field(max_length=MAX_REGION_COUNT), AfterValidator(_validate_unique_names)]


class Regions(ConfigModel):
    """A rig's zones and counting lines."""

    zones: Zones = Field(default_factory=list)
    lines: Lines = Field(default_factory=list)
