"""A classifier that encodes each view of an object once, for evaluations that classify an object many times."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from tqdm import tqdm

from edge.config.rig import ClassificationRig
from edge.datasets.object_dataset import ObjectSample
from edge.inference.classifier import Classifier
from edge.inference.engine import Engine
from edge.inference.manifest import ClassificationManifest
from edge.selection.classification_loop import ClassificationLoop, ClassificationResult
from edge.selection.loop import SelectionConfig
from edge.video.frame_set import FrameSet


class CachedClassifier(Classifier):
    """Caches the images and view features of the object that `iter_frame_sets` last yielded."""

    def __init__(self, engine: Engine, manifest: ClassificationManifest, rig: ClassificationRig) -> None:
        super().__init__(engine, manifest)
        self.rig = rig
        self._encoded_camera_indices: set[int] = set()

    def encode_view(self, camera_index: int, image: np.ndarray) -> None:
        """Encode `image`, unless the current object's view from `camera_index` is already encoded."""
        if camera_index not in self._encoded_camera_indices:
            super().encode_view(camera_index, image)
            self._encoded_camera_indices.add(camera_index)

    def iter_frame_sets(
        self, samples: Sequence[ObjectSample], progress_label: str
    ) -> Iterator[tuple[ObjectSample, FrameSet]]:
        """Yield each sample with a frame set that caches its images, and invalidate the features between samples."""
        for sample in tqdm(samples, progress_label, leave=False, disable=None):
            self._encoded_camera_indices.clear()
            yield sample, replace(sample.to_frame_set(), get_image=functools.cache(sample.get_image))

    def create_loop_without_early_stop(self, config: SelectionConfig) -> ClassificationLoop:
        """Create a loop that always uses `config.max_views` views."""
        return ClassificationLoop(self, self.rig.model_copy(update={"stop_early": False}), config)


def classify_frame_set(
    loop: ClassificationLoop, frame_set: FrameSet, first_camera_id: str | None = None
) -> ClassificationResult:
    """Run one tick of `loop` on the `frame_set` of a dataset sample."""
    result = loop.run_tick(frame_set, first_camera_id)
    assert result is not None  # a dataset sample has at least one image
    return result
