"""The bird's-eye-view grid onto which the detector projects image features."""

import functools
import math
from collections.abc import Sequence
from typing import Annotated

import numpy as np
import shapely
from pydantic import Field

from edge.geometry.camera_model import Calibration
from edge.geometry.floor import Floor, lift_to_heights
from edge.geometry.shadows import ShadowRasterizer
from edge.utils.hashing import format_digest_fields
from edge.utils.validation import ConfigModel

OUT_OF_VIEW = -2.0  # A normalized coordinate outside the image, at which GridSample returns zeros.
ROUNDING_TOLERANCE_CELLS = 1e-6


class FloorGrid(ConfigModel):
    """Square cells over the bounding box of `floor`. Maps on the grid are indexed [row, column], that is, [y, x].

    `margin` is the padding in cells on every side. Without it, a person just outside the area is detected on its edge.
    """

    floor: Floor
    cell_m: Annotated[float, Field(gt=0)]
    margin: int = 0

    @property
    def origin(self) -> np.ndarray:
        """The (x, y) of the outer corner of cell [0, 0], in meters."""
        return np.min(self.floor.area, axis=0) - self.margin * self.cell_m

    @property
    def shape(self) -> tuple[int, int]:
        """The number of rows and of columns."""
        width_cells, depth_cells = np.ptp(self.floor.area, axis=0) / self.cell_m + 2 * self.margin
        return math.ceil(depth_cells - ROUNDING_TOLERANCE_CELLS), math.ceil(width_cells - ROUNDING_TOLERANCE_CELLS)

    def replace_obstacles(self, floor: Floor) -> "FloorGrid":
        """Return a copy with the same cells and the obstacles of `floor`."""
        updated_floor = self.floor.model_copy(update={"obstacles": floor.obstacles})
        return self.model_copy(update={"floor": updated_floor})

    def compute_cell_centers(self) -> np.ndarray:
        """Return the (rows, columns, 2) cell centers, as (x, y) in meters."""
        return np.stack(np.meshgrid(*self.compute_axis_coordinates()), axis=-1)

    def compute_axis_coordinates(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the x of the cell centers in each column, and their y in each row, in meters."""
        row_count, column_count = self.shape
        origin_x, origin_y = self.origin
        x_m = origin_x + (np.arange(column_count) + 0.5) * self.cell_m
        y_m = origin_y + (np.arange(row_count) + 0.5) * self.cell_m
        return x_m, y_m

    def compute_overlap_mask(self, floor: Floor) -> np.ndarray:
        """Return a (rows, columns) mask of the cells whose center is within half a diagonal of the area of `floor`."""
        return floor.contains(self.compute_cell_centers(), margin_m=self.cell_m / math.sqrt(2))

    def compute_interior_mask(self, geometry: shapely.Geometry) -> np.ndarray:
        """Return a (rows, columns) mask of the cells whose center is inside `geometry`."""
        centers = self.compute_cell_centers()
        return shapely.contains_xy(geometry, centers[..., 0], centers[..., 1])

    def compute_sampling_grid(self, calibration: Calibration, heights_m: Sequence[float]) -> np.ndarray:
        """Return the (heights, rows, columns, 2) normalized image coordinates of the cell centers, for GridSample.

        Cells that are outside the image, ignored or occluded are set to `OUT_OF_VIEW`.
        """
        normalized_xy, is_visible = self.project_cells(calibration, heights_m)
        sampling_grid = normalized_xy.astype(np.float32)
        np.copyto(sampling_grid, OUT_OF_VIEW, where=~is_visible[..., None])
        return sampling_grid

    def project_cells(self, calibration: Calibration, heights_m: Sequence[float]) -> tuple[np.ndarray, np.ndarray]:
        """Project the points at `heights_m` above the cell centers.

        Returns:
            Their (heights, rows, columns, 2) normalized image coordinates, and a mask of those that are in the image,
            not ignored and not occluded.
        """
        normalized_xy = calibration.project_points(_compute_cell_points(self, tuple(heights_m)))
        is_visible = calibration.is_in_image(normalized_xy)
        if self.floor.obstacles:
            is_visible &= ~_create_shadow_rasterizer(self).compute_occlusion_mask(calibration.position, heights_m)
        return normalized_xy, is_visible

    def to_digest_text(self) -> str:
        """Return the canonical text for stored digests; see `edge.utils.hashing`."""
        return format_digest_fields("FloorGrid", floor=self.floor, cell_m=self.cell_m, margin=self.margin)


# Consecutive calls are for the cameras of one rig, so these caches hold one entry.
@functools.lru_cache(maxsize=1)
def _compute_cell_points(grid: FloorGrid, heights_m: tuple[float, ...]) -> np.ndarray:
    return lift_to_heights(grid.compute_cell_centers(), heights_m)


@functools.lru_cache(maxsize=1)
def _create_shadow_rasterizer(grid: FloorGrid) -> ShadowRasterizer:
    return ShadowRasterizer(grid.floor, *grid.compute_axis_coordinates(), grid.cell_m)
