"""The annotations made on the calibration page.

The JSON form of `Annotations` is both the `*.points.json` file and the page's request body, so its keys are a stored
format, and static/store.js uses them too. Floor coordinates are in meters. Image coordinates are normalized to [0, 1].
"""

from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from edge.config.regions import Regions
from edge.errors import FewviewError
from edge.geometry.floor import Floor
from edge.utils.validation import ConfigModelT, get_first_error_message

MAX_POINT_COUNT = 500
MAX_CLICKS_PER_VIEW = 40
MIN_POLYGON_VERTEX_COUNT = 3

Point = tuple[float, float]
PartialPoint = tuple[float | None, float | None]  # None: the coordinate has not been entered yet.


class AnnotationModel(BaseModel):
    """The base class of the annotation models."""

    model_config = ConfigDict(allow_inf_nan=False, serialize_by_alias=True)


class ViewAnnotations(AnnotationModel):
    """The annotations in one camera's image."""

    clicks: Annotated[dict[int, Point], Field(max_length=MAX_CLICKS_PER_VIEW)] = {}  # By point id.
    lens_name: Annotated[str, Field(alias="lens")] = ""  # Empty: the intrinsics are unknown.
    ignore_regions: Annotated[list[list[Point]], Field(alias="ignore")] = []


class ObstacleAnnotation(AnnotationModel):
    """An obstacle, whose polygon may be incomplete."""

    polygon: list[Point]
    height: float


class RegionAnnotation(AnnotationModel):
    """A zone's vertices, or a counting line's start and end. They may be incomplete."""

    name: str
    corners: list[Point]


class PlanTransform(AnnotationModel):
    """The mapping from the floor plan's pixels to floor coordinates."""

    origin_px: Annotated[Point, Field(alias="origin")]
    meters_per_pixel: Annotated[float, Field(alias="metres")]


class SolverInput(NamedTuple):
    """Everything that determines one camera's solution. It is hashable, for caching."""

    point_ids: tuple[int, ...]
    correspondences: tuple[tuple[Any, ...], ...]  # Image x and y, then floor x and y.
    lens_name: str


class Annotations(AnnotationModel):
    """The complete state of the calibration page."""

    version: Literal[1] = 1
    points: Annotated[dict[int, PartialPoint], Field(max_length=MAX_POINT_COUNT)] = {}  # By point id.
    views: dict[str, ViewAnnotations] = {}  # By camera id.
    plan: PlanTransform | None = None
    area: list[Point] = []
    obstacles: list[ObstacleAnnotation] = []
    zones: list[RegionAnnotation] = []
    lines: list[RegionAnnotation] = []
    # By camera id: the JSON of the calibration last saved from these annotations. It detects external changes.
    saved_calibrations: Annotated[dict[str, str], Field(alias="written")] = {}

    def get_view(self, camera_id: str) -> ViewAnnotations:
        """Return the annotations of `camera_id`, which may be empty."""
        return self.views.get(camera_id, ViewAnnotations())

    def get_solver_input(self, camera_id: str) -> SolverInput:
        """Return the clicks of `camera_id` whose points have both floor coordinates."""
        view = self.get_view(camera_id)
        point_ids = tuple(point_id for point_id in view.clicks if None not in self.points.get(point_id, (None,)))
        correspondences = tuple((*view.clicks[point_id], *self.points[point_id]) for point_id in point_ids)
        return SolverInput(point_ids, correspondences, view.lens_name)

    def to_floor(self) -> Floor | None:
        """Return the validated floor without incomplete obstacles, or None if `area` is empty."""
        if not self.area:
            return None
        obstacles = [
            obstacle.model_dump() for obstacle in self.obstacles if len(obstacle.polygon) >= MIN_POLYGON_VERTEX_COUNT
        ]
        return validate_config(Floor, {"area": self.area, "obstacles": obstacles})

    def to_regions(self) -> Regions:
        """Return the validated zones and counting lines, without incomplete ones."""
        zones = [
            {"name": zone.name, "polygon": zone.corners}
            for zone in self.zones
            if len(zone.corners) >= MIN_POLYGON_VERTEX_COUNT
        ]
        lines = [
            {"name": line.name, "start": line.corners[0], "end": line.corners[1]}
            for line in self.lines
            if len(line.corners) >= 2
        ]
        return validate_config(Regions, {"zones": zones, "lines": lines})


def validate_config(model_class: type[ConfigModelT], values: dict[str, Any]) -> ConfigModelT:
    """Validate `values` as `model_class`. On failure, raise a `FewviewError` that names the top-level key."""
    try:
        return model_class.model_validate(values)
    except ValidationError as error:
        key = " ".join(map(str, error.errors()[0]["loc"][:1]))
        raise FewviewError(f"{key}: {get_first_error_message(error)}.") from None
