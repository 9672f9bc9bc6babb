"""The options of `trainer.render`. This module has no heavy imports, so that `--help` stays fast."""

from dataclasses import dataclass
from enum import Enum

from edge.enums import LengthUnit


class Pose(str, Enum):
    """The distribution of object orientations."""

    UPRIGHT = "upright"  # The orientation in the file.
    TURNED = "turned"  # Upright, with a random yaw.
    RESTING = "resting"  # A random stable pose, with a random yaw.
    ANY = "any"  # A uniformly random rotation.


class Axis(str, Enum):
    """The up axis of a mesh file."""

    Y = "y"
    Z = "z"


@dataclass(frozen=True)
class RenderOptions:
    """User options. None selects a default that depends on the input files."""

    image_size: int = 224
    variant_count: int | None = None  # Per file. Above 1, position, lighting and background are randomized too.
    pose: Pose | None = None
    units: LengthUnit | None = None  # If set, objects keep their true scale.
    up_axis: Axis | None = None
    seed: int = 0
