"""The detector together with its view selector."""

from collections.abc import Mapping

import numpy as np
from torch import Tensor

from edge.enums import SelectionScheme
from edge.geometry.camera_model import Calibration
from edge.inference.detector import GRAPH_SIGNATURES, create_zero_tensors
from edge.inference.manifest import DetectionLayout, DetectionManifest
from trainer.core.config import parse_manifest_section
from trainer.models.base import GraphSpec, Network
from trainer.models.detection_architecture import DetectionArchitecture
from trainer.models.mvdet import MVDet
from trainer.models.mvselect_detection import DetectionSelector


class DetectionNetwork(Network):
    """MVDet and a selector for the cameras in `calibrations`. See `Backbone` for `sample_frames`."""

    def __init__(
        self,
        architecture: DetectionArchitecture,
        layout: DetectionLayout,
        calibrations: Mapping[str, Calibration],
        scheme: SelectionScheme = SelectionScheme.VIDEO,
        sample_frames: Tensor | None = None,
    ) -> None:
        super().__init__()
        self.scheme = scheme
        self.layout = layout
        self.detector = MVDet(architecture, layout.input_size, sample_frames)
        self.selector = DetectionSelector(layout, list(calibrations.values()), architecture.view_channels)

    @classmethod
    def from_manifest(cls, manifest: DetectionManifest) -> "DetectionNetwork":
        """Build the network that `manifest` describes, with random weights."""
        architecture = parse_manifest_section(DetectionArchitecture, manifest.architecture, "architecture")
        return cls(architecture, manifest.layout, manifest.cameras, manifest.scheme)

    def get_graphs(self) -> dict[str, GraphSpec]:
        """Return the `encode`, `select` and `head` graphs."""
        modules = {"encode": self.detector.encoder, "select": self.selector, "head": self.detector.head}
        return {name: GraphSpec(module, *GRAPH_SIGNATURES[name]) for name, module in modules.items()}

    def create_zero_tensors(self) -> dict[str, np.ndarray]:
        """Return zeros with the shape and dtype of every graph input and output, by tensor name."""
        return create_zero_tensors(self.layout, len(self.selector.geometry))
