"""Encoder outputs for all views of many objects.

The head and the selector cost little compared with the encoder, so one encoding serves many view subsets.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from accelerate import Accelerator
from torch import Tensor
from tqdm import tqdm

from trainer.classification.network import ClassificationNetwork
from trainer.classification.view_datasets import MultiViewDataset
from trainer.core.data_loader import iter_batches
from trainer.models.mvcnn import ClassificationHead

MAX_CACHE_BYTES = 2**30
ENCODER_BATCH_IMAGE_COUNT = 48
MAX_HEAD_BATCH_VIEW_COUNT = 512
MAX_HEAD_BATCH_ATTENTION_SIZE = 2**26  # elements of the Reinforcing block's attention matrices


class FeatureCache(NamedTuple):
    """Encoded objects. In the methods, `camera_indices` is (objects, views): a view subset per object index."""

    view_features: Tensor  # (objects, cameras, channels, rows, columns), FP16
    pose_embeddings: Tensor  # (objects, cameras, pose embedding size)
    visibility_mask: Tensor  # (objects, cameras)
    augmentation_hints: Tensor  # (objects, 2)
    labels: Tensor  # (objects,)

    @classmethod
    @torch.no_grad()
    def from_dataset(
        cls,
        dataset: MultiViewDataset,
        object_count: int,
        network: ClassificationNetwork,
        accelerator: Accelerator,
        is_sharded: bool = True,
    ) -> "FeatureCache":
        """Encode `object_count` samples of `dataset`, or as many as fit in `MAX_CACHE_BYTES`.

        With `is_sharded`, each process encodes different samples.
        """
        layout = network.layout
        bytes_per_object = torch.float16.itemsize * layout.camera_count * math.prod(layout.view_feature_shape)
        object_count = min(object_count, MAX_CACHE_BYTES // bytes_per_object + 1)
        batch_size = max(ENCODER_BATCH_IMAGE_COUNT // layout.camera_count, 1)
        steps = range(math.ceil(object_count / batch_size))
        progress = tqdm(steps, "encoding", disable=not accelerator.is_main_process, mininterval=1, leave=False)
        batches = iter_batches(dataset, steps, batch_size, accelerator, is_sharded)
        chunks = []
        for _, batch in zip(progress, batches, strict=True):
            with accelerator.autocast():
                view_features, pose_embeddings = network.encoder(batch.frames.flatten(0, 1))
            chunk = cls(
                view_features=view_features.half().unflatten(0, batch.camera_indices.shape),
                pose_embeddings=pose_embeddings.float().unflatten(0, batch.camera_indices.shape),
                visibility_mask=batch.visibility_mask,
                augmentation_hints=batch.augmentation_hint,
                labels=batch.label,
            )
            chunks.append(chunk)
        return cls(*(torch.cat(field_chunks)[:object_count] for field_chunks in zip(*chunks, strict=True)))

    @property
    def object_count(self) -> int:
        """The number of cached objects."""
        return len(self.labels)

    def run_head(
        self, head: ClassificationHead, object_indices: np.ndarray, camera_indices: np.ndarray
    ) -> tuple[Tensor, Tensor]:
        """Return the logits and descriptors of the objects at `object_indices`, computed in bounded batches."""
        batch_size = self.get_max_head_batch_size(view_count=camera_indices.shape[1])
        logit_batches = []
        descriptor_batches = []
        for start in range(0, len(object_indices), batch_size):
            batch_objects = object_indices[start : start + batch_size]
            batch_cameras = camera_indices[start : start + batch_size]
            view_features = self.view_features[batch_objects[:, None], batch_cameras].float()
            logits, descriptors = head(view_features, augmentation_hint=self.augmentation_hints[batch_objects])
            logit_batches.append(logits)
            descriptor_batches.append(descriptors)
        return torch.cat(logit_batches), torch.cat(descriptor_batches)

    def get_max_head_batch_size(self, view_count: int) -> int:
        """Return how many objects with `view_count` views the head can process at once within a fixed memory limit."""
        region_count = view_count * math.prod(self.view_features.shape[3:])
        return max(min(MAX_HEAD_BATCH_VIEW_COUNT // view_count, MAX_HEAD_BATCH_ATTENTION_SIZE // region_count**2), 1)

    def get_visibility_mask(self, object_indices: np.ndarray, camera_indices: np.ndarray) -> Tensor:
        """Return the (objects, views) mask of the given views that contain their object."""
        return self.visibility_mask[object_indices[:, None], camera_indices]

    def sample_camera_indices(self, object_count: int, view_count: int, rng: np.random.Generator) -> np.ndarray:
        """Return (`object_count`, `view_count`) random camera indices, distinct within each row."""
        camera_count = self.view_features.shape[1]
        return rng.random((object_count, camera_count)).argsort(axis=1)[:, :view_count]
