"""An articulated person model made of capsules (line segments with a radius), and its walk animation."""

import zlib
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from edge.datasets.labels import FrameLabels

STRIDE_LENGTH_M = 1.4
HEIGHT_RANGE_M = (1.55, 1.92)
RADIUS_SCALE_RANGE = (0.9, 1.2)
MIN_TURNING_SPEED_M_PER_S = 0.2  # Below this speed, the heading does not follow the displacement.
BASE_SKIN_COLOR = (238, 190, 160)
BASE_HAIR_COLOR = (150, 110, 70)
CLOTHING_BRIGHTNESS_FACTORS = (0.9, 0.6, 0.5)
SKIN, HAIR, SHIRT, TROUSERS, SHOES = range(5)


class Capsule(NamedTuple):
    """A body segment of a person 1 m tall. An endpoint is (forward, left, up, forward offset per unit of swing)."""

    start: tuple[float, float, float, float]
    end: tuple[float, float, float, float]
    radius: float
    material: int


_LEFT_CAPSULES = [
    Capsule((0, 0.055, 0.5, 0), (0.01, 0.055, 0.28, 0.09), 0.048, TROUSERS),  # thigh
    Capsule((0.01, 0.055, 0.28, 0.09), (0, 0.055, 0.05, 0.17), 0.036, TROUSERS),  # shin
    Capsule((-0.01, 0.055, 0.025, 0.17), (0.07, 0.055, 0.025, 0.17), 0.025, SHOES),  # foot
    Capsule((0, 0.125, 0.79, 0), (0, 0.14, 0.52, -0.1), 0.03, SHIRT),  # arm
    Capsule((0, 0.14, 0.49, -0.11), (0, 0.14, 0.47, -0.115), 0.022, SKIN),  # hand
    Capsule((0, 0.04, 0.55, 0), (0, 0.05, 0.77, 0), 0.072, SHIRT),  # half of the torso
]
_HEAD_CAPSULES = [
    Capsule((0.01, 0, 0.89, 0), (0.01, 0, 0.93, 0), 0.05, SKIN),
    Capsule((-0.012, 0, 0.925, 0), (0, 0, 0.948, 0), 0.052, HAIR),
]
_CAPSULES = _LEFT_CAPSULES + _LEFT_CAPSULES + _HEAD_CAPSULES
# The right side mirrors the left, and swings in the opposite phase.
_MIRROR_SIGNS = np.array(
    [(1, 1, 1, 1)] * len(_LEFT_CAPSULES) + [(1, -1, 1, -1)] * len(_LEFT_CAPSULES) + [(1, 1, 1, 1)] * len(_HEAD_CAPSULES)
)
CAPSULE_COUNT = len(_CAPSULES)
UNIT_ENDPOINTS = np.array([(capsule.start, capsule.end) for capsule in _CAPSULES]) * _MIRROR_SIGNS[:, None]
UNIT_RADII = np.array([capsule.radius for capsule in _CAPSULES])
MATERIAL_INDICES = [capsule.material for capsule in _CAPSULES]


@dataclass(frozen=True)
class CrowdGeometry:
    """The capsules of every person in one frame, in world coordinates."""

    positions: np.ndarray  # (people, 2), meters
    endpoints: np.ndarray  # (people, capsules, 2, 3), meters
    radii: np.ndarray  # (people, capsules), meters
    colors: np.ndarray  # (people, capsules, 3), RGB in [0, 255]


class PersonModel:
    """One person's appearance, seeded by `person_id`, and gait, driven by the distance walked."""

    def __init__(self, person_id: str, position: np.ndarray) -> None:
        rng = np.random.default_rng(zlib.crc32(person_id.encode()))
        height_m = rng.uniform(*HEIGHT_RANGE_M)
        self.colors = _sample_material_colors(rng)[MATERIAL_INDICES]
        self.radii = UNIT_RADII * height_m * rng.uniform(*RADIUS_SCALE_RANGE)
        self._local_endpoints = UNIT_ENDPOINTS * height_m
        self._position = position
        self._heading_rad = rng.uniform(0, 2 * np.pi)
        self._distance_walked_m = rng.random()

    def move_to(self, position: np.ndarray, time_step_s: float) -> np.ndarray:
        """Advance the gait to `position`, and return the (capsules, 2, 3) endpoints in world coordinates."""
        displacement = position - self._position
        self._position = position
        distance_m = float(np.hypot(*displacement))
        self._distance_walked_m += distance_m
        if distance_m > MIN_TURNING_SPEED_M_PER_S * time_step_s:
            self._heading_rad = np.arctan2(displacement[1], displacement[0])
        swing_amplitude = min(distance_m / time_step_s, 1)
        swing = np.sin(2 * np.pi * self._distance_walked_m / STRIDE_LENGTH_M) * swing_amplitude

        forward = self._local_endpoints[..., 0] + swing * self._local_endpoints[..., 3]
        left = self._local_endpoints[..., 1]
        z = self._local_endpoints[..., 2]
        cos_heading = np.cos(self._heading_rad)
        sin_heading = np.sin(self._heading_rad)
        x = position[0] + cos_heading * forward - sin_heading * left
        y = position[1] + sin_heading * forward + cos_heading * left
        return np.stack([x, y, z], axis=-1)


def _sample_material_colors(rng: np.random.Generator) -> np.ndarray:
    """Return (5, 3) RGB colors, indexed by `SKIN`, `HAIR`, `SHIRT`, `TROUSERS` and `SHOES`."""
    gray_levels = rng.uniform(15, 235, (3, 1))
    brightness = CLOTHING_BRIGHTNESS_FACTORS[rng.integers(len(CLOTHING_BRIGHTNESS_FACTORS))]
    clothing_colors = gray_levels * brightness + rng.normal(0, 45, (3, 3))
    skin_color = np.array(BASE_SKIN_COLOR) * rng.uniform(0.35, 1)
    hair_color = np.array(BASE_HAIR_COLOR) * rng.uniform(0.1, 1.2)
    return np.clip([skin_color, hair_color, *clothing_colors], 0, 255)


class CrowdAnimator:
    """Converts consecutive frames of floor positions to geometry, keeping one `PersonModel` per id."""

    def __init__(self, fps: float) -> None:
        self._time_step_s = 1 / fps
        self._model_by_id: dict[str, PersonModel] = {}

    def advance(self, people: FrameLabels) -> CrowdGeometry:
        """Move every person to their position in the next frame. Ids absent from `people` are dropped."""
        id_position_pairs = list(zip(people.ids, people.positions, strict=True))
        self._model_by_id = {
            person_id: self._model_by_id.get(person_id) or PersonModel(person_id, position)
            for person_id, position in id_position_pairs
        }
        models = [self._model_by_id[person_id] for person_id in people.ids]
        endpoints = [
            model.move_to(position, self._time_step_s) for model, position in zip(models, people.positions, strict=True)
        ]
        return CrowdGeometry(
            positions=people.positions,
            endpoints=np.reshape(endpoints, (-1, CAPSULE_COUNT, 2, 3)),
            radii=np.reshape([model.radii for model in models], (-1, CAPSULE_COUNT)),
            colors=np.reshape([model.colors for model in models], (-1, CAPSULE_COUNT, 3)),
        )
