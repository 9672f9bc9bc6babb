"""Options of the trainer's commands. This module imports no training library, so `--help` stays fast."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import Any

from edge.enums import PolicyName, Precision, SelectionScheme
from edge.errors import FewviewError

DEFAULT_DETECTOR = "facebook/detr-resnet-50"
DEFAULT_REPORT_FRAME_COUNT = 150
DEFAULT_REPORT_OBJECT_COUNT = 1000

# The fields of `TrainOptions` that apply to one task only.
CLASSIFICATION_OPTIONS = ("reinforcing", "reinforce_after", "integrating", "input_px")
DETECTION_OPTIONS = ("scheme", "simulator_only")


class Preset(str, Enum):
    """A named pair of an architecture and a training config."""

    LEAN = "lean"
    PAPER = "paper"
    TINY = "tiny"
    MVCNN = "mvcnn"


class Reinforcing(str, Enum):
    """How the Relation Network's Reinforcing block normalizes the matching scores between regions."""

    INSIDE = "inside"  # within each view: equation 9
    ACROSS = "across"  # over all views: equation 8
    OFF = "off"


@dataclass(frozen=True)
class TrainOptions:
    """The arguments of `trainer.train`. Each field is named after its flag; None means that it was not given."""

    data: Sequence[Path]
    seed: int = 0
    preset: Preset | None = None
    backbone: str | None = None
    pretrained: bool | None = None
    steps: int | None = None
    selector_only: bool = False
    scheme: SelectionScheme | None = None
    simulator_only: bool | None = None
    reinforcing: Reinforcing | None = None
    reinforce_after: int | None = None
    integrating: bool | None = None
    input_px: int | None = None
    model: Path | None = None
    init: Path | None = None
    restart: bool = False

    def get_overrides(self, *names: str) -> dict[str, Any]:
        """Return the values of the fields in `names` that are not None."""
        return {name: getattr(self, name) for name in names if getattr(self, name) is not None}

    def reject_flags(self, reason: str, *names: str) -> None:
        """Raise a `FewviewError` that starts with `reason` if any field in `names` was given."""
        flags = ["--" + name.replace("_", "-") for name in self.get_overrides(*names)]
        if flags:
            raise FewviewError(f"{reason}. Remove {' and '.join(flags)}.")


@dataclass(frozen=True)
class EvaluationOptions:
    """The arguments of `trainer.evaluate`."""

    data_path: Path
    model_path: Path | None = None
    views: str | None = None  # a number or "all"; None uses the rig's `views`
    policy: PolicyName = PolicyName.LEARNED
    seed: int = 0
    precision: Precision | None = None
    use_torch: bool = False
    use_all_splits: bool = False
    keyframe_s: float = 0
    all_first_views: bool = False
    counts_path: Path | None = None
    report_directory: Path | None = None
    report_sample_count: int | None = None  # frames or objects
