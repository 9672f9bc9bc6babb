"""The multi-view classifier: a per-view encoder, and a head that pools any subset of views.

With the Reinforcing and Integrating blocks it is the Relation Network (Yang and Wang, ICCV 2019); without them it is
MVCNN (Su et al., ICCV 2015). Submodule names are keys of the weights file.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from timm.models import FeatureListNet
from torch import Tensor, nn
from torch.nn import functional

from edge.errors import FewviewError
from edge.imaging.image_io import Size
from trainer.models.backbone import NormalizingModule, create_timm_model, translate_timm_errors
from trainer.models.mvcnn_architecture import ClassificationArchitecture
from trainer.models.relation_network import IntegratingBlock, ReinforcingBlock
from trainer.options import Reinforcing

POSE_EMBEDDING_SIZE = 64
POSE_CHANNEL_COUNT = 32
POSE_GRID_SIDE = 4  # the pose branch pools its input to about this many cells per side
MAX_POSE_STAGE_STRIDE = 16
MAX_FROZEN_STAGE_STRIDE = 4
# The memory of the Reinforcing block's attention is quadratic in the number of regions.
MAX_REGIONS_PER_VIEW = 1024
MAX_TOTAL_REGIONS = 12_288
AUGMENTATION_HINT_SIZE = 2
DROPOUT_PROBABILITY = 0.2

FeatureShape = tuple[int, int, int]  # channels, rows, columns


class BackboneStage(NamedTuple):
    """The layers between two consecutive feature maps of a backbone."""

    layers: nn.Sequential
    stride: int
    output_shape: FeatureShape


class ViewEncoder(NormalizingModule):
    """The `encode` graph: maps an image to its view features and its pose embedding.

    The pose embedding is the selector's only observation of a view, and mainly encodes the object's orientation.

    Args:
        pretrained_config: timm's configuration of the backbone, which has the input normalization.
        stages: The backbone stages that precede the Reinforcing block.
        use_global_pooling: Average the view features over rows and columns.
    """

    def __init__(
        self, pretrained_config: dict[str, Any], stages: Sequence[BackboneStage], use_global_pooling: bool
    ) -> None:
        super().__init__(pretrained_config)
        self.stages = nn.ModuleList(stage.layers for stage in stages)
        self._use_global_pooling = use_global_pooling
        self._early_stage_count = sum(stage.stride <= MAX_FROZEN_STAGE_STRIDE for stage in stages)
        self._frozen_stage_count = 0
        self._pose_stage_index = max(sum(stage.stride <= MAX_POSE_STAGE_STRIDE for stage in stages) - 1, 0)
        self.glance = _create_pose_branch(stages[self._pose_stage_index].output_shape)

    def freeze_early_stages(self) -> None:
        """Freeze the high-resolution stages, which gain little from fine-tuning and have the costliest gradients."""
        self._frozen_stage_count = self._early_stage_count
        self.stages[: self._frozen_stage_count].requires_grad_(False)

    def train(self, mode: bool = True) -> "ViewEncoder":
        """Set the training mode of all but the frozen stages, which stay in evaluation mode."""
        super().train(mode)
        self.stages[: self._frozen_stage_count].eval()
        return self

    def forward(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        """Encode RGB uint8 `frames` (batch, height, width, 3).

        Returns:
            View features (batch, channels, rows, columns) and pose embeddings (batch, `POSE_EMBEDDING_SIZE`).
        """
        features = self.normalize(frames)
        for stage_index, stage in enumerate(self.stages):
            features = stage(features)
            if stage_index == self._pose_stage_index:
                pose_embeddings = self.glance(features.detach())
        if self._use_global_pooling:
            features = features.mean(dim=(2, 3), keepdim=True)
        return features, pose_embeddings


class ClassificationHead(nn.Module):
    """Classifies an object from the features of any subset of its views, in any order.

    Args:
        architecture: Selects the blocks and their sizes.
        view_channel_count: Channels of the encoder's view features.
        stages: The backbone stages that follow the Reinforcing block.
        class_count: Number of classes, including `unknown`.
    """

    def __init__(
        self,
        architecture: ClassificationArchitecture,
        view_channel_count: int,
        stages: Sequence[BackboneStage],
        class_count: int,
    ) -> None:
        super().__init__()
        backbone_channel_count = stages[-1].output_shape[0] if stages else view_channel_count
        width = min(architecture.width, backbone_channel_count)
        self.reinforce: ReinforcingBlock | None = None
        if architecture.reinforcing is not Reinforcing.OFF:
            normalize_across_views = architecture.reinforcing is Reinforcing.ACROSS
            self.reinforce = ReinforcingBlock(view_channel_count, architecture.match_size, normalize_across_views)
        self.stages = nn.Sequential(*(stage.layers for stage in stages))
        self.fc6 = _create_orthogonal_linear(backbone_channel_count, width)
        self.fc7 = _create_orthogonal_linear(width, width)
        self.hint = nn.Linear(AUGMENTATION_HINT_SIZE, width, bias=False)
        self.integrate = IntegratingBlock(width, architecture.match_size) if architecture.integrating else None
        self.classes = nn.Linear(width, class_count)
        # The retrieval metric is fitted separately, after the classifier is trained.
        self.metric = nn.Linear(width, architecture.embedding_size).requires_grad_(False)

    def compute_view_vectors(
        self, view_features: Tensor, view_mask: Tensor, augmentation_hint: Tensor | None = None
    ) -> Tensor:
        """Return each view's `fc6` activations, (batch, views, width), before pooling. Masked views are zero."""
        view_features = torch.where(view_mask[:, :, None, None, None], view_features, 0)
        if self.reinforce:
            regions = view_features.flatten(3).mT
            view_features = self.reinforce(regions, view_mask).mT.reshape(view_features.shape)
        pooled_features = self.stages(view_features.flatten(0, 1)).mean(dim=(2, 3))
        view_vectors = self.fc6(pooled_features).unflatten(0, view_features.shape[:2])
        if augmentation_hint is not None:
            view_vectors = view_vectors + self.hint(augmentation_hint)[:, None]
        return torch.where(view_mask[..., None], view_vectors.relu(), 0)

    def forward(
        self, view_features: Tensor, view_mask: Tensor | None = None, augmentation_hint: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Return the class logits and the L2-normalized descriptor.

        Args:
            view_features: (batch, views, channels, rows, columns).
            view_mask: Boolean (batch, views), True for the views to use. None uses all.
            augmentation_hint: In training, the (batch, 2) zoom and flip that were applied to the images. Conditioning
                on them keeps an object's size and chirality learnable.
        """
        if view_mask is None:
            view_mask = view_features.new_ones(view_features.shape[:2], dtype=torch.bool)
        view_vectors = self.compute_view_vectors(view_features, view_mask, augmentation_hint)
        pooled_vector = self.integrate(view_vectors, view_mask) if self.integrate else view_vectors.amax(dim=1)
        features = self.fc7(pooled_vector).relu()
        logits = self.classes(functional.dropout(features, DROPOUT_PROBABILITY, self.training))
        return logits.float(), functional.normalize(features.float(), eps=1e-4)


class HeadGraph(nn.Module):
    """Adapts a `ClassificationHead` to the signature of the `head<n>` graphs, which have one input per view."""

    def __init__(self, head: ClassificationHead) -> None:
        super().__init__()
        self.head = head

    def forward(self, view_mask: Tensor, *view_features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the logits, the descriptor and the retrieval embedding. `view_mask` holds 0.0 or 1.0."""
        logits, descriptor = self.head(torch.stack(view_features, dim=1), view_mask > 0.5)
        return logits, descriptor, self.head.metric(descriptor)


def build_classifier(
    architecture: ClassificationArchitecture, input_size: Size, camera_count: int, class_count: int, pretrained: bool
) -> tuple[ViewEncoder, ClassificationHead, FeatureShape]:
    """Split the backbone at the Reinforcing block into an encoder and a head.

    Returns:
        The encoder, the head, and the shape of the features of one view.
    """
    with translate_timm_errors(architecture.backbone):
        backbone = create_timm_model(architecture.backbone, pretrained)
        stages = _split_into_stages(backbone, input_size)
    reinforce_after = architecture.reinforce_after
    if reinforce_after is not None and reinforce_after >= len(stages):
        raise FewviewError(
            f"--reinforce-after {reinforce_after} is out of range: "
            f"{architecture.backbone} has stages 0 to {len(stages) - 1}."
        )
    has_reinforcing = architecture.reinforcing is not Reinforcing.OFF
    split_index = reinforce_after + 1 if has_reinforcing and reinforce_after is not None else len(stages)
    channel_count, row_count, column_count = stages[split_index - 1].output_shape
    region_count = row_count * column_count
    max_region_count = min(MAX_REGIONS_PER_VIEW, MAX_TOTAL_REGIONS // camera_count)
    if has_reinforcing and region_count > max_region_count:
        raise FewviewError(
            f"Backbone stage {split_index - 1} has {region_count} regions per view, but the limit for {camera_count} "
            f"cameras is {max_region_count}. Use a later --reinforce-after or a smaller --input-px."
        )
    encoder = ViewEncoder(backbone.pretrained_cfg, stages[:split_index], use_global_pooling=not has_reinforcing)
    head = ClassificationHead(architecture, channel_count, stages[split_index:], class_count)
    view_feature_shape = (channel_count, row_count, column_count) if has_reinforcing else (channel_count, 1, 1)
    return encoder, head, view_feature_shape


@torch.no_grad()
def _split_into_stages(backbone: Any, input_size: Size) -> list[BackboneStage]:
    """Group a timm model's layers by feature map, and measure each group's output shape for `input_size`."""
    has_nested_stages = any("." in feature_info["module"] for feature_info in backbone.feature_info)
    stage_indices = tuple(range(len(backbone.feature_info)))
    feature_net = FeatureListNet(backbone, stage_indices, flatten_sequential=has_nested_stages).eval()
    width, height = input_size
    features = torch.zeros(1, 3, height, width)
    stages: list[BackboneStage] = []
    pending_layers = []
    for layer_name, layer in feature_net.items():
        pending_layers.append(layer)
        features = layer(features)
        if features.dim() != 4:
            raise TypeError("a classifier requires a convolutional backbone")
        if layer_name in feature_net.return_layers:
            feature_info = feature_net.feature_info[len(stages)]
            _, channel_count, row_count, column_count = features.shape
            if channel_count != feature_info["num_chs"]:
                raise TypeError("a classifier requires feature maps in NCHW layout")
            output_shape = (channel_count, row_count, column_count)
            stages.append(BackboneStage(nn.Sequential(*pending_layers), feature_info["reduction"], output_shape))
            pending_layers = []
    return stages


def _create_pose_branch(input_shape: FeatureShape) -> nn.Sequential:
    """Create the layers that map a feature map of `input_shape` to a pose embedding."""
    channel_count, row_count, column_count = input_shape
    kernel_height = max(row_count // POSE_GRID_SIDE, 1)
    kernel_width = max(column_count // POSE_GRID_SIDE, 1)
    cell_count = (row_count // kernel_height) * (column_count // kernel_width)
    return nn.Sequential(
        nn.AvgPool2d((kernel_height, kernel_width)),
        nn.Conv2d(channel_count, POSE_CHANNEL_COUNT, 1, bias=False),
        nn.BatchNorm2d(POSE_CHANNEL_COUNT),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(POSE_CHANNEL_COUNT * cell_count, POSE_EMBEDDING_SIZE),
        nn.BatchNorm1d(POSE_EMBEDDING_SIZE, affine=False),
    )


def _create_orthogonal_linear(in_features: int, out_features: int) -> nn.Linear:
    """Create a linear layer that is initially the identity, or an orthogonal projection if the sizes differ.

    It preserves the pretrained backbone's features, so that a small dataset suffices for training.
    """
    layer = nn.Linear(in_features, out_features)
    if in_features == out_features:
        nn.init.eye_(layer.weight)
    else:
        nn.init.orthogonal_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer
