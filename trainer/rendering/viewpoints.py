"""Camera poses and frustums for rendering. The origin is the center of the inspection area, and z is up."""

import itertools
from dataclasses import dataclass

import numpy as np

from edge.config.camera import ClassificationCameraConfig
from edge.config.rig import ClassificationRig
from edge.errors import FewviewError
from edge.imaging.image_io import Size
from edge.imaging.preprocessing import CropPreprocessor

RING_ELEVATION_RAD = np.radians(30)
CAMERA_DISTANCE = 4.0  # In radii of the sphere that fills the image.
MAX_RAY_SLOPE = 4.0  # Relative to the optical axis. This excludes the periphery of a fisheye lens.


@dataclass(frozen=True)
class Viewpoint:
    """A pinhole camera, with an optional remapping that applies lens distortion to its image."""

    camera_from_world: np.ndarray  # (4, 4), with OpenCV's axes
    frustum: tuple[float, float, float, float]  # Left, top, right and bottom, at a depth of 1.
    size: Size
    distortion_map: np.ndarray | None = None  # (height, width, 2): each pixel's coordinates in the pinhole image

    @property
    def distance(self) -> float:
        """The distance from the camera to the origin."""
        return float(np.linalg.norm(self.camera_from_world[:3, 3]))

    @property
    def frustum_width(self) -> float:
        """The width of the frustum at a depth of 1."""
        return self.frustum[2] - self.frustum[0]

    @property
    def visible_radius(self) -> float:
        """The radius of the largest sphere about the origin inside the frustum; negative if the origin is outside."""
        left, top, right, bottom = self.frustum
        plane_normals = np.array([[1, 0, -left], [0, 1, -top], [-1, 0, right], [0, -1, bottom]])
        plane_distances = plane_normals @ self.camera_from_world[:3, 3] / np.linalg.norm(plane_normals, axis=1)
        return float(plane_distances.min())


def is_calibrated(rig: ClassificationRig) -> bool:
    """Return True if every camera has a calibration, and False if none has. Raise `FewviewError` otherwise."""
    uncalibrated_ids = [camera.id for camera in rig.cameras if camera.calibration is None]
    if 0 < len(uncalibrated_ids) < len(rig.cameras):
        raise FewviewError(
            f"{rig.source}: no calibration for {', '.join(uncalibrated_ids)}. Calibrate all cameras or none."
        )
    return not uncalibrated_ids


def create_viewpoints(rig: ClassificationRig, image_size: int) -> list[Viewpoint]:
    """Return one viewpoint per camera.

    A calibrated rig uses its calibrations, in meters. Otherwise `rig.arrangement` surrounds the unit sphere.
    """
    if is_calibrated(rig):
        return [_create_calibrated_viewpoint(camera, image_size) for camera in rig.cameras]
    if rig.arrangement == "dodecahedron":
        directions = _compute_dodecahedron_directions()
    else:
        directions = _compute_ring_directions(len(rig.cameras))
    return [_create_look_at_viewpoint(direction, image_size) for direction in directions]


def _compute_ring_directions(camera_count: int) -> np.ndarray:
    """Return unit vectors in counterclockwise order as seen from above, starting at -y."""
    azimuths = 2 * np.pi * np.arange(camera_count) / camera_count
    ring_radius = np.cos(RING_ELEVATION_RAD)
    heights = np.full(camera_count, np.sin(RING_ELEVATION_RAD))
    return np.column_stack([ring_radius * np.sin(azimuths), -ring_radius * np.cos(azimuths), heights])


def _compute_dodecahedron_directions() -> np.ndarray:
    """Return the 20 vertices of a regular dodecahedron inscribed in the unit sphere."""
    golden_ratio = (1 + 5**0.5) / 2
    cube_vertices = list(itertools.product((1, -1), repeat=3))
    rectangle = [
        (0, y_sign / golden_ratio, z_sign * golden_ratio) for y_sign, z_sign in itertools.product((1, -1), repeat=2)
    ]
    rectangle_vertices = [np.roll(vertex, -shift) for shift in range(3) for vertex in rectangle]
    return np.array([*cube_vertices, *rectangle_vertices]) / 3**0.5


def _create_look_at_viewpoint(direction: np.ndarray, image_size: int) -> Viewpoint:
    forward = -direction
    right = np.cross(forward, (0, 0, 1))
    right /= np.linalg.norm(right)
    down = np.cross(forward, right)
    camera_from_world = np.eye(4)
    camera_from_world[:3, :3] = (right, down, forward)
    camera_from_world[2, 3] = CAMERA_DISTANCE
    half_width = float(np.tan(np.arcsin(1 / CAMERA_DISTANCE)))
    return Viewpoint(camera_from_world, (-half_width, -half_width, half_width, half_width), (image_size, image_size))


def _create_calibrated_viewpoint(camera: ClassificationCameraConfig, image_size: int) -> Viewpoint:
    """Return the viewpoint of the camera's crop, with its aspect ratio and about `image_size` squared pixels."""
    calibration = camera.calibration
    assert calibration is not None
    crop_size = CropPreprocessor(camera.crop).compute_crop_size(calibration.size)
    width, height = np.maximum(np.round(crop_size * image_size / np.sqrt(crop_size.prod())), 2).astype(int).tolist()
    xs = (np.arange(width) + 0.5) / width
    ys = (np.arange(height) + 0.5) / height
    normalized_xy = np.stack(np.meshgrid(xs, ys), axis=-1)
    pixels = np.multiply(camera.crop[:2], calibration.size) + normalized_xy * crop_size - 0.5
    rays = calibration.undistort_pixels(pixels.reshape(-1, 2), iteration_count=0)
    rays = rays.reshape(pixels.shape).clip(-MAX_RAY_SLOPE, MAX_RAY_SLOPE)

    min_ray = rays.min(axis=(0, 1))
    max_ray = rays.max(axis=(0, 1))
    half_pixel = (max_ray - min_ray) / (width - 1, height - 1) / 2
    left, top = min_ray - half_pixel
    right, bottom = max_ray + half_pixel
    distortion_map = ((rays - min_ray) / (max_ray - min_ray) * (width - 1, height - 1)).astype(np.float32)
    camera_from_world = np.eye(4)
    camera_from_world[:3, :3] = calibration.rotation
    camera_from_world[:3, 3] = calibration.tvec
    viewpoint = Viewpoint(camera_from_world, (left, top, right, bottom), (width, height), distortion_map)
    if viewpoint.visible_radius <= 0:
        raise FewviewError(
            f"The world origin is outside the crop of camera {camera.id}. Objects are rendered at the origin, "
            "so calibrate with the origin at the center of the inspection area."
        )
    return viewpoint
