"""The classifier together with its view selector."""

import numpy as np
from torch import nn

from edge.imaging.image_io import Size
from edge.inference.classifier import create_zero_tensors, get_graph_signatures
from edge.inference.manifest import ClassificationLayout, ClassificationManifest, GraphName
from trainer.core.config import parse_manifest_section
from trainer.models.base import GraphSpec, Network
from trainer.models.mvcnn import POSE_EMBEDDING_SIZE, HeadGraph, build_classifier
from trainer.models.mvcnn_architecture import ClassificationArchitecture
from trainer.models.mvselect_classification import ClassificationSelector

# A head graph is exported for all views, and for each of these view counts that is sufficiently smaller.
CANDIDATE_HEAD_VIEW_COUNTS = (1, 2, 4, 8, 16, 32)
MIN_HEAD_VIEW_COUNT_RATIO = 1.5


class ClassificationNetwork(Network):
    """The view encoder, the classification head and the selector. `layout` has the shapes of their graphs."""

    def __init__(
        self,
        architecture: ClassificationArchitecture,
        input_size: Size,
        camera_count: int,
        class_count: int,
        pretrained: bool = False,
    ) -> None:
        super().__init__()
        self.encoder, self.head, view_feature_shape = build_classifier(
            architecture, input_size, camera_count, class_count, pretrained
        )
        self.selector = ClassificationSelector(camera_count, POSE_EMBEDDING_SIZE, class_count)
        partial_view_counts = [
            view_count
            for view_count in CANDIDATE_HEAD_VIEW_COUNTS
            if MIN_HEAD_VIEW_COUNT_RATIO * view_count <= camera_count
        ]
        self.layout = ClassificationLayout(
            input_size=input_size,
            camera_count=camera_count,
            class_count=class_count,
            view_feature_shape=view_feature_shape,
            head_view_counts=(*partial_view_counts, camera_count),
            pose_embedding_size=POSE_EMBEDDING_SIZE,
            descriptor_size=self.head.metric.in_features,
            embedding_size=architecture.embedding_size,
        )

    @classmethod
    def from_manifest(cls, manifest: ClassificationManifest) -> "ClassificationNetwork":
        """Build the network that `manifest` describes, without loading its weights."""
        layout = manifest.layout
        architecture = parse_manifest_section(ClassificationArchitecture, manifest.architecture, "architecture")
        return cls(architecture, layout.input_size, layout.camera_count, layout.class_count)

    def get_graphs(self) -> dict[GraphName, GraphSpec]:
        """Return the `encode`, `select` and `head<n>` graphs. All head graphs share one module."""
        modules: dict[GraphName, nn.Module] = {"encode": self.encoder, "select": self.selector}
        head_graph = HeadGraph(self.head).train(self.training)
        return {
            graph_name: GraphSpec(modules.get(graph_name, head_graph), *signature)
            for graph_name, signature in get_graph_signatures(self.layout).items()
        }

    def create_zero_tensors(self) -> dict[str, np.ndarray]:
        """Return zeros with the shape and dtype of every graph input and output."""
        return create_zero_tensors(self.layout)
