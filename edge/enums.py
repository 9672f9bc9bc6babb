"""Enumerations shared by the commands and the library. Their values appear in flags and in stored files."""

from enum import Enum


class PolicyName(str, Enum):
    """A view selection policy."""

    LEARNED = "learned"
    FIXED = "fixed"
    ROUND_ROBIN = "round-robin"
    RANDOM = "random"
    COVERAGE = "coverage"
    PER_FRAME = "per-frame"


class SelectionScheme(str, Enum):
    """The selector's training scheme: with recurrent state across frames, or on each frame independently."""

    VIDEO = "video"
    PER_FRAME = "per-frame"


class Split(str, Enum):
    """A split of an object dataset."""

    TRAIN = "train"
    TEST = "test"


class LengthUnit(str, Enum):
    """The length unit of an imported calibration."""

    MM = "mm"
    CM = "cm"
    M = "m"
    INCH = "in"

    @property
    def meters_per_unit(self) -> float:
        """The factor that converts a length in this unit to meters."""
        return {"mm": 0.001, "cm": 0.01, "m": 1.0, "in": 0.0254}[self.value]


class Precision(str, Enum):
    """The numeric precision of an engine. Members are in ascending order."""

    INT8 = "int8"
    FP16 = "fp16"
    FP32 = "fp32"
