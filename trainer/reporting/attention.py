"""View importance and region correspondences of one object. Engines do not output them, so they come from torch."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from edge.datasets.object_dataset import ObjectSample
from edge.imaging.image_io import Size
from trainer.classification.network import ClassificationNetwork
from trainer.models.mvcnn import ClassificationHead
from trainer.models.relation_network import ReinforcingBlock


@dataclass(frozen=True)
class AttentionSummary:
    """The classifier's attention over all views of `sample`.

    Attributes:
        images: (views, height, width, 3).
        importance: (views,) pooling weights. With max pooling, the fraction of features that each view maximizes.
        reference_view_index: The most important view.
        region_boxes: (views, 4) as x, y, width and height in pixels: the reference view's region with the largest
            feature norm, and its best match in every other view. None without a Reinforcing block.
    """

    sample: ObjectSample
    images: np.ndarray
    importance: np.ndarray
    reference_view_index: int
    region_boxes: np.ndarray | None

    @classmethod
    @torch.no_grad()
    def from_sample(cls, sample: ObjectSample, network: ClassificationNetwork) -> "AttentionSummary":
        """Run `network` on all views of `sample`."""
        input_size = network.layout.input_size
        images = np.stack([sample.get_image(camera_id, input_size) for camera_id in sample.files])
        view_features, _ = network.encoder(torch.from_numpy(images))
        view_features = view_features[None]
        view_mask = torch.ones(view_features.shape[:2], dtype=torch.bool)
        importance = _compute_view_importance(network.head, view_features, view_mask)
        reference_view_index = int(importance.argmax())
        region_boxes = None
        if network.head.reinforce:
            region_boxes = _find_matching_regions(
                network.head.reinforce, view_features, view_mask, reference_view_index, input_size
            )
        return cls(sample, images, importance.numpy(), reference_view_index, region_boxes)


def _compute_view_importance(head: ClassificationHead, view_features: Tensor, view_mask: Tensor) -> Tensor:
    view_vectors = head.compute_view_vectors(view_features, view_mask)
    if head.integrate:
        return head.integrate.compute_importance(view_vectors, view_mask)[0]
    is_maximum = (view_vectors == view_vectors.amax(dim=1, keepdim=True)) & (view_vectors > 0)
    maximum_counts = is_maximum[0].sum(dim=1)
    return maximum_counts / maximum_counts.sum().clamp(min=1)


def _find_matching_regions(
    block: ReinforcingBlock, view_features: Tensor, view_mask: Tensor, reference_view_index: int, input_size: Size
) -> np.ndarray:
    row_count, column_count = view_features.shape[-2:]
    regions = view_features.flatten(3).mT
    reference_region_index = int(regions[0, reference_view_index].norm(dim=1).argmax())
    query_index = reference_view_index * row_count * column_count + reference_region_index
    region_indices = block.compute_attention(regions, view_mask)[0, query_index].argmax(dim=1)
    region_indices[reference_view_index] = reference_region_index
    cell_boxes = np.array([(index % column_count, index // column_count, 1, 1) for index in region_indices.tolist()])
    cell_size_px = np.divide(input_size, (column_count, row_count))
    return cell_boxes * np.tile(cell_size_px, 2)
