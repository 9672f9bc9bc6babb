"""Domain randomization: object pose, lighting and background."""

from dataclasses import dataclass, field

import cv2
import numpy as np
import trimesh
from scipy.spatial.transform import Rotation

from edge.imaging.image_io import Size
from trainer.rendering.mesh_io import InvalidMeshError, Mesh
from trainer.rendering.options import Pose

MAX_OFFSET_FRACTION = 0.1  # An object's random translation, as a fraction of the visible radius.
HULL_DIRECTION_COUNT = 200


@dataclass(frozen=True)
class Appearance:
    """Material, lighting and background. The default is a gray object on black, lit from each camera."""

    material_color: np.ndarray = field(default_factory=lambda: np.ones(3))  # For primitives without colors.
    ambient_intensity: float = 0.15
    headlight_intensity: float = 0.45
    key_light_intensity: float = 0.4
    key_light_direction: np.ndarray | None = None  # Toward the light, in world axes. None: fixed to each camera.
    specular_intensity: float = 0.0
    shadow_opacity: float = 0.0
    background_color: np.ndarray | None = None  # The mean color. None: black.

    @classmethod
    def sample(cls, rng: np.random.Generator) -> "Appearance":
        """Return a random appearance."""
        direction = np.append(rng.normal(size=2), rng.uniform(1, 3))
        ambient_intensity, headlight_intensity, key_light_intensity = rng.uniform(0.8, 1.3) * rng.dirichlet([3, 3, 4])
        specular_intensity, shadow_opacity = rng.uniform(0, 0.5, 2)
        material_color = _sample_color(rng, min_brightness=0.35)
        background_color = _sample_color(rng, min_brightness=0)
        return cls(
            material_color=material_color,
            ambient_intensity=ambient_intensity,
            headlight_intensity=headlight_intensity,
            key_light_intensity=key_light_intensity,
            key_light_direction=direction / np.linalg.norm(direction),
            specular_intensity=specular_intensity,
            shadow_opacity=shadow_opacity,
            background_color=background_color,
        )

    def generate_background(self, size: Size, rng: np.random.Generator) -> np.ndarray:
        """Return a (height, width, 3) image, nominally in [0, 1], with random stripes and three octaves of noise."""
        shape = (*size[::-1], 3)
        if self.background_color is None:
            return np.zeros(shape, np.float32)
        image = np.full(shape, self.background_color, np.float32)
        for _ in range(rng.integers(3)):
            start, end = (rng.uniform(-0.3, 1.3, (2, 2)) * size).astype(int).tolist()
            color = self.background_color * rng.uniform(0.6, 1.3)
            thickness = int(rng.integers(1, max(size) // 6 + 2))
            cv2.line(image, start, end, color.tolist(), thickness)
        octaves = (
            (2, 0.12),  # Uneven illumination.
            (int(rng.integers(4, 24)), 0.08),  # Surface texture.
            (max(size) // 2, 0.05),  # Grain.
        )
        for cell_count, max_sigma in octaves:
            noise = rng.standard_normal((cell_count, cell_count), np.float32) * (max_sigma * rng.random() ** 2)
            image += cv2.resize(noise, size, interpolation=cv2.INTER_CUBIC)[..., None]
        return image


def _sample_color(rng: np.random.Generator, min_brightness: float) -> np.ndarray:
    brightness = rng.uniform(min_brightness, 1)
    saturation = rng.random() ** 2
    return brightness * (1 - saturation * rng.random(3))


class PoseSampler:
    """Samples orientations of one mesh from the distribution that `pose` names."""

    def __init__(self, mesh: Mesh, pose: Pose) -> None:
        self._pose = pose
        self._base_rotations: np.ndarray = np.eye(3)[None]
        self._probabilities: np.ndarray = np.ones(1)
        if pose is Pose.RESTING:
            self._base_rotations, self._probabilities = _compute_stable_poses(mesh)

    def sample_rotation(self, rng: np.random.Generator) -> np.ndarray:
        """Return a (3, 3) rotation matrix."""
        if self._pose is Pose.UPRIGHT:
            return np.eye(3)
        if self._pose is Pose.ANY:
            return Rotation.from_quat(rng.normal(size=4)).as_matrix()
        yaw_rotation = Rotation.from_rotvec([0, 0, rng.uniform(0, 2 * np.pi)]).as_matrix()
        return yaw_rotation @ rng.choice(self._base_rotations, p=self._probabilities)


def _compute_stable_poses(mesh: Mesh) -> tuple[np.ndarray, np.ndarray]:
    """Return the (poses, 3, 3) rotations in which `mesh` rests on a plane, and the probability of landing in each."""
    # Support points approximate the convex hull: the stable poses of a finely tessellated one take minutes to compute.
    directions = np.random.default_rng(0).normal(size=(HULL_DIRECTION_COUNT, 3))
    support_points = mesh.points[np.unique([(mesh.points @ direction).argmax() for direction in directions])]
    if len(support_points) < 4 or np.linalg.matrix_rank(support_points - support_points[0], 1e-6 * mesh.radius) < 3:
        raise InvalidMeshError("the geometry is planar, so it has no stable poses; use --pose turned")
    transforms, probabilities = trimesh.convex.convex_hull(support_points / mesh.radius).compute_stable_poses()
    return transforms[:, :3, :3], probabilities / probabilities.sum()
