"""Run a multi-view object classifier on an engine.

The network is split into graphs. Each camera's feature map (the tensor `slot`) stays on the device; its pose
embedding (the tensor `glance`) is read back for the selector.

    encode:   frame                        -> slot, glance
    select:   summary, context             -> values
    head<n>:  mask<n>, slot0 to slot<n-1>  -> logits, descriptor, embedding

The smallest head that fits the views is run, so that the cost follows the number of views and not of cameras.
"""

from collections.abc import Iterable

import numpy as np

from edge.inference.engine import Engine, GraphSignature
from edge.inference.manifest import ClassificationLayout, ClassificationManifest, GraphName, get_context_size


def get_graph_signatures(layout: ClassificationLayout) -> dict[GraphName, GraphSignature]:
    """Return the input and output names of every graph."""
    signatures: dict[GraphName, GraphSignature] = {
        "encode": (("frame",), ("slot", "glance")),
        "select": (("summary", "context"), ("values",)),
    }
    for view_count in layout.head_view_counts:
        input_names = (f"mask{view_count}", *(f"slot{index}" for index in range(view_count)))
        signatures[f"head{view_count}"] = (input_names, ("logits", "descriptor", "embedding"))
    return signatures


def create_zero_tensors(layout: ClassificationLayout) -> dict[str, np.ndarray]:
    """Return zeros with the shape and dtype of every graph input and output, by tensor name."""
    vector_sizes = {
        "glance": layout.pose_embedding_size,
        "summary": layout.camera_count * layout.pose_embedding_size + layout.class_count,
        "context": get_context_size(layout.camera_count),
        "values": layout.camera_count,
        "logits": layout.class_count,
        "descriptor": layout.descriptor_size,
        "embedding": layout.embedding_size,
    }
    vector_sizes |= {f"mask{view_count}": view_count for view_count in layout.head_view_counts}
    feature_names = ["slot", *(f"slot{index}" for index in range(layout.camera_count))]
    width, height = layout.input_size
    return (
        {"frame": np.zeros((1, height, width, 3), np.uint8)}
        | {name: np.zeros((1, size), np.float32) for name, size in vector_sizes.items()}
        | {name: np.zeros((1, *layout.view_feature_shape), np.float32) for name in feature_names}
    )


def compute_softmax(logits: np.ndarray) -> np.ndarray:
    """Return the softmax of a vector."""
    weights = np.exp(logits - logits.max())
    return weights / weights.sum()


class Classifier:
    """Classifies one object from a growing set of views.

    For each object, call `set_views()`, then `add_view` and the `compute_*` methods in any order.
    """

    def __init__(self, engine: Engine, manifest: ClassificationManifest) -> None:
        layout = manifest.layout
        self.manifest = manifest
        self.camera_ids = manifest.cameras
        self.input_size = layout.input_size
        self._engine = engine
        self._buffers = {name: engine.create_buffer(zeros) for name, zeros in create_zero_tensors(layout).items()}
        self._view_features = [self._buffers[f"slot{camera_index}"] for camera_index in range(layout.camera_count)]
        self._pose_embeddings = np.zeros((layout.camera_count, layout.pose_embedding_size), np.float32)
        self._view_indices: list[int] = []  # camera indices, in order of selection
        self._logits: np.ndarray | None = None  # None until the head has run on `_view_indices`

    def set_views(self, camera_indices: Iterable[int] = ()) -> None:
        """Replace the set of views, by default with none. The views of `camera_indices` must be encoded already."""
        self._view_indices = list(camera_indices)
        self._logits = None

    def add_view(self, camera_index: int, image: np.ndarray) -> None:
        """Encode an RGB `image` of `input_size`, and add it to the set of views."""
        self.encode_view(camera_index, image)
        self.set_views([*self._view_indices, camera_index])

    def encode_view(self, camera_index: int, image: np.ndarray) -> None:
        """Store the features of `image` for `camera_index`, without adding it to the set of views."""
        self._engine.write_buffer(self._buffers["frame"], image[None])
        self._engine.run_graph("encode", self._buffers | {"slot": self._view_features[camera_index]})
        self._pose_embeddings[camera_index] = self._engine.read_output(self._buffers, "glance")

    def compute_action_values(self, context: np.ndarray) -> np.ndarray:
        """Return the selector's (cameras,) Q-values: each view's expected gain in the true class's probability."""
        if self._view_indices:
            class_probabilities = compute_softmax(self.compute_logits())
        else:
            class_probabilities = np.zeros(len(self.manifest.classes), np.float32)
        pose_embeddings = np.zeros_like(self._pose_embeddings)
        pose_embeddings[self._view_indices] = self._pose_embeddings[self._view_indices]
        summary = np.concatenate([pose_embeddings.ravel(), class_probabilities])
        self._engine.write_buffer(self._buffers["summary"], summary[None])
        self._engine.write_buffer(self._buffers["context"], context[None])
        self._engine.run_graph("select", self._buffers)
        return self._engine.read_output(self._buffers, "values")

    def compute_logits(self) -> np.ndarray:
        """Return the (classes,) logits. The head runs once for each set of views."""
        if self._logits is None:
            self._run_head()
            self._logits = self._engine.read_output(self._buffers, "logits")
        return self._logits

    def compute_scores(self) -> np.ndarray:
        """Return the (classes,) probabilities, calibrated by temperature scaling."""
        temperature = self.manifest.temperatures[len(self._view_indices) - 1]
        return compute_softmax(self.compute_logits() / temperature)

    def compute_descriptor(self) -> np.ndarray:
        """Return the feature vector that the logits are computed from."""
        self.compute_logits()
        return self._engine.read_output(self._buffers, "descriptor")

    def compute_embedding(self) -> np.ndarray:
        """Return the descriptor projected by the learned retrieval metric."""
        self.compute_logits()
        return self._engine.read_output(self._buffers, "embedding")

    def _run_head(self) -> None:
        view_count = len(self._view_indices)
        head_size = next(size for size in self.manifest.layout.head_view_counts if size >= view_count)
        # Every input needs a distinct buffer, so the masked inputs are bound to those of unused cameras.
        unused_indices = [index for index in range(len(self._view_features)) if index not in self._view_indices]
        camera_indices = (self._view_indices + unused_indices)[:head_size]
        features = {f"slot{i}": self._view_features[camera_index] for i, camera_index in enumerate(camera_indices)}
        view_mask = np.arange(head_size) < view_count
        self._engine.write_buffer(self._buffers[f"mask{head_size}"], view_mask[None].astype(np.float32))
        self._engine.run_graph(f"head{head_size}", self._buffers | features)
