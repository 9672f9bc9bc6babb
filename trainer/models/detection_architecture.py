"""The detector's architecture config, and the tensor layout that it implies for a rig."""

import math
from typing import Annotated

import numpy as np
from pydantic import Field

from edge.config.rig import DetectionRig
from edge.geometry.floor_grid import FloorGrid
from edge.geometry.visibility import compute_person_heights
from edge.inference.manifest import DetectionLayout
from edge.utils.records import Record

INPUT_SIDE_MULTIPLE = 32  # many backbones halve the input five times
DILATED_INPUT_SIDE_MULTIPLE = 16


class DetectionArchitecture(Record):
    """Hyperparameters of MVDet. A manifest stores them under `architecture`."""

    backbone: str = "resnet18.tv_in1k"  # a timm model name
    stage_blocks: tuple[int, ...] | None = None  # ResNets only: the number of blocks to keep in each stage
    # ResNets of basic blocks only: the fraction of each layer's channels that pruning keeps.
    channel_keep_ratio: Annotated[float, Field(alias="channel_share")] = 1
    dilated: bool = False  # run all stages at stride 8, instead of the stages up to stride 16
    max_pixels: int = 512 * 288  # of an input image
    person_px: int | None = 64  # images are downscaled until the median person is this tall
    heights_m: tuple[float, ...] = (0, 0.55, 1.1, 1.6)  # of the planes that features are projected onto
    channels: int = 12  # per height
    mean_pool: bool = True  # pool views by their mean, in addition to their maximum
    cell_m: float = 0.15
    margin: int = 3  # grid cells around the floor area
    head_width: int = 48
    recurrent_channels: Annotated[int, Field(alias="memory_channels")] = 16  # 0 disables the recurrent state

    @property
    def view_channels(self) -> int:
        """The channel count of one view's features on the floor grid."""
        return len(self.heights_m) * self.channels

    @property
    def pool_channels(self) -> int:
        """The channel count of the pooled features: the maximum over views, and with `mean_pool` their sum."""
        return self.view_channels * (2 if self.mean_pool else 1)

    @property
    def state_channels(self) -> int:
        """The channel count of the state tensor. A detector without recurrence has one placeholder channel."""
        return max(self.recurrent_channels, 1)

    def with_backbone(self, backbone_name: str) -> "DetectionArchitecture":
        """Return a copy that uses `backbone_name`, without pruning."""
        return self.model_copy(update={"backbone": backbone_name, "stage_blocks": None, "channel_keep_ratio": 1})

    def compute_layout(self, rig: DetectionRig) -> DetectionLayout:
        """Compute the input size, floor grid and channel counts for `rig`."""
        return DetectionLayout(
            input_size=self._compute_input_size(rig),
            grid=FloorGrid(floor=rig.floor, cell_m=self.cell_m, margin=self.margin),
            heights_m=self.heights_m,
            pool_channels=self.pool_channels,
            state_channels=self.state_channels,
        )

    def _compute_input_size(self, rig: DetectionRig) -> tuple[int, int]:
        camera_sizes = np.array([camera.calibration.size for camera in rig.cameras])
        aspect_ratio = np.median(camera_sizes[:, 0] / camera_sizes[:, 1])
        height = min(math.sqrt(self.max_pixels / aspect_ratio), camera_sizes[:, 1].max())
        if self.person_px:
            height = min(height, self.person_px / _compute_median_person_height(rig))
        multiple = DILATED_INPUT_SIDE_MULTIPLE if self.dilated else INPUT_SIDE_MULTIPLE
        width, height = (max(2, round(side / multiple)) * multiple for side in (height * aspect_ratio, height))
        return width, height


def _compute_median_person_height(rig: DetectionRig) -> float:
    """Return the median projected height of a person over all cameras, as a fraction of the image height."""
    heights = [compute_person_heights(calibration, rig.floor) for calibration in rig.calibrations.values()]
    return float(np.nanmedian(np.concatenate(heights)))
