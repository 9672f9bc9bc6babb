"""Hyperparameters that define the multi-view classifier's architecture."""

import math

import numpy as np

from edge.imaging.image_io import Size
from edge.utils.records import Record
from trainer.options import Reinforcing

BACKBONE_STRIDE_PX = 32  # backbones downsample by 2 five times
SQUARE_ASPECT_TOLERANCE = 0.1


class ClassificationArchitecture(Record):
    """The architecture of a classifier, stored under `architecture` in the manifest.

    Attributes:
        backbone: A timm model name.
        input_px: The input has about as many pixels as a square with this side.
        reinforcing: How the Reinforcing block normalizes its matching scores; `OFF` omits the block.
        reinforce_after: Index of the backbone stage that the Reinforcing block follows; None is the last stage.
        integrating: Pool views with the Integrating block instead of an element-wise maximum.
        match_size: The embedding dimensions D_e, D_g and D_a of the Relation Network paper.
        width: Upper bound on the width of `fc6` and `fc7`.
        embedding_size: Output dimension of the retrieval metric.
    """

    backbone: str = "resnet18.tv_in1k"
    input_px: int = 128
    reinforcing: Reinforcing = Reinforcing.INSIDE
    reinforce_after: int | None = None
    integrating: bool = True
    match_size: int = 128
    width: int = 512
    embedding_size: int = 128

    def compute_input_size(self, aspect_ratio: float) -> Size:
        """Return the input (width, height) for images whose width / height is `aspect_ratio`.

        Nearly square images get a square input. Otherwise both sides are multiples of `BACKBONE_STRIDE_PX`.
        """
        if math.isclose(aspect_ratio, 1, rel_tol=SQUARE_ASPECT_TOLERANCE):
            return self.input_px, self.input_px
        sides_px = self.input_px * np.array([aspect_ratio**0.5, aspect_ratio**-0.5])
        rounded_sides_px = np.round(sides_px / BACKBONE_STRIDE_PX) * BACKBONE_STRIDE_PX
        width, height = np.maximum(rounded_sides_px, BACKBONE_STRIDE_PX).astype(int).tolist()
        return width, height
