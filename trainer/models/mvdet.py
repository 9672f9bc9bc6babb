"""MVDet: each view's features are projected onto the floor grid, pooled over views, and decoded by a dilated head.

Cameras enter only through their sampling grids, so no weight depends on their number or order.
"""

import itertools

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from trainer.models.backbone import Backbone
from trainer.models.detection_architecture import DetectionArchitecture
from trainer.models.view_pooling import add_view_to_pool

NECK_WIDTH = 64
HEAD_DILATIONS = (1, 2, 4)
MAP_CHANNELS = 3  # the heatmap, the x offset and the y offset
INITIAL_HEATMAP_LOGIT = -4.0  # the prior of an empty cell
STATE_DECAY_S = 1.0  # the time constant with which the head's state input decays
STATE_TIME_CONSTANT_RANGE_S = (0.02, 0.25)  # of the fastest and the slowest state channel


class ViewEncoder(nn.Module):
    """A backbone with a top-down neck. It yields one group of feature channels for each height above the floor."""

    def __init__(
        self, architecture: DetectionArchitecture, input_size: tuple[int, int], sample_frames: Tensor | None
    ) -> None:
        super().__init__()
        self.backbone = Backbone(architecture, input_size, sample_frames)
        self._height_count = len(architecture.heights_m)
        self._has_mean_pool = architecture.mean_pool
        self._pool_channels = architecture.pool_channels
        # The mean needs the number of views that see each cell, so one channel at each height is the constant 1.
        constant_channels = self._height_count if architecture.mean_pool else 0
        learned_channels = architecture.view_channels - constant_channels
        neck_width = learned_channels if architecture.dilated else NECK_WIDTH
        self.laterals = nn.ModuleList(nn.Conv2d(channels, neck_width, 1) for channels in self.backbone.channels)
        self.output: nn.Module = nn.Identity()
        if not architecture.dilated:
            self.output = nn.Sequential(nn.ReLU(), _create_conv(neck_width, learned_channels))

    def extract_features(self, frames: Tensor) -> Tensor:
        """Map (batch, height, width, 3) uint8 frames to non-negative (batch, heights, channels, h, w) features."""
        stage_maps = self.backbone(frames)
        merged, *coarse_maps = (lateral(stage) for lateral, stage in zip(self.laterals, stage_maps, strict=True))
        for coarse_map in coarse_maps:
            merged = merged + functional.interpolate(coarse_map, size=merged.shape[-2:], mode="nearest")
        features = self.output(merged).relu().float().unflatten(1, (self._height_count, -1))
        if not self._has_mean_pool:
            return features
        constant_channel = features.new_ones(*features.shape[:2], 1, *features.shape[3:])
        return torch.cat([features, constant_channel], dim=2)

    def forward(self, frame: Tensor, grid: Tensor, pool: Tensor) -> Tensor:
        """Run the `encode` graph: encode one frame, project it with the sampling `grid`, and add it to `pool`."""
        view = project_to_floor(self.extract_features(frame), grid[None])
        return add_view_to_pool(pool, view, torch)

    def create_empty_pool(self, batch_size: int, reference: Tensor) -> Tensor:
        """Return a pool without views, with the device, dtype and last two dimensions of `reference`."""
        return reference.new_zeros(batch_size, self._pool_channels, *reference.shape[-2:])

    def pool_views(self, views: list[Tensor]) -> Tensor:
        """Pool (channels, rows, columns) `views` in one reduction: the fused form of `add_view_to_pool`."""
        stacked = torch.stack(views)
        maxima = stacked.max(dim=0).values
        return torch.cat([maxima, stacked.sum(dim=0)]) if self._has_mean_pool else maxima


def project_to_floor(features: Tensor, grids: Tensor) -> Tensor:
    """Sample image-plane features at the floor cells, bilinearly.

    Args:
        features: (..., heights, channels, h, w).
        grids: (..., heights, rows, columns, 2) normalized image coordinates.

    Returns:
        (..., heights * channels, rows, columns).
    """
    views = functional.grid_sample(features.flatten(0, -4), grids.flatten(0, -4), align_corners=False)
    return views.reshape(*features.shape[:-4], -1, *views.shape[-2:])


class DetectionHead(nn.Module):
    """Predicts the floor maps from the pooled views and the recurrent state.

    Each state channel is an exponential moving average of one head output. Its time constant is in seconds, so the
    same weights work at any tick rate.
    """

    time_constants_s: Tensor

    def __init__(self, architecture: DetectionArchitecture) -> None:
        super().__init__()
        width = architecture.head_width
        recurrent_channels = architecture.recurrent_channels
        self._height_count = len(architecture.heights_m)
        self._has_mean_pool = architecture.mean_pool
        self._is_recurrent = recurrent_channels > 0
        input_channels = architecture.pool_channels
        if self._is_recurrent:
            input_channels += recurrent_channels + 1  # the state and its decay factor

        self.fuse = nn.Identity() if input_channels == width else _create_conv(input_channels, width, kernel_size=1)
        layers: list[nn.Module] = []
        for dilation in HEAD_DILATIONS:
            layers += [nn.ReLU(), _create_conv(width, width, dilation=dilation)]
        self.trunk = nn.Sequential(*layers, nn.ReLU())
        self.output = nn.Conv2d(width, MAP_CHANNELS + recurrent_channels, 1)
        assert self.output.bias is not None
        nn.init.constant_(self.output.bias[:1], INITIAL_HEATMAP_LOGIT)
        time_constants_s = np.geomspace(*STATE_TIME_CONSTANT_RANGE_S, architecture.state_channels)
        self.register_buffer("time_constants_s", torch.tensor(time_constants_s, dtype=torch.float32), persistent=False)

    def step(self, pool: Tensor, state: Tensor, elapsed_s: Tensor) -> tuple[Tensor, Tensor]:
        """Advance by one tick, (batch, 1) `elapsed_s` after the previous one.

        Returns:
            The (batch, 3, rows, columns) heatmap logits and offsets, and the next state.
        """
        inputs = self._convert_sums_to_means(pool) if self._has_mean_pool else [pool]
        if self._is_recurrent:
            # The state is concatenated, not added: OpenVINO miscomputes an INT8 convolution added to a float one.
            decay = torch.exp(elapsed_s / -STATE_DECAY_S)[:, :, None, None]
            inputs += [state * decay, decay.expand(-1, 1, *state.shape[2:])]
        output = self.output(self.trunk(self.fuse(torch.cat(inputs, dim=1)))).float()
        if not self._is_recurrent:
            return output, state * 0
        candidate_state = output[:, MAP_CHANNELS:].tanh()
        maps = output[:, :MAP_CHANNELS]
        retention = torch.exp(-elapsed_s / self.time_constants_s)[:, :, None, None]
        return maps, candidate_state + (state - candidate_state) * retention

    def forward(self, pool: Tensor, state: Tensor, elapsed_s: Tensor) -> tuple[Tensor, Tensor]:
        """Run the `head` graph: `step`, with a sigmoid on the heatmap."""
        output, next_state = self.step(pool, state, elapsed_s)
        return torch.cat([output[:, :1].sigmoid(), output[:, 1:]], dim=1), next_state

    def _convert_sums_to_means(self, pool: Tensor) -> list[Tensor]:
        """Return the maxima, the means, and 1 / view count, which replaces the constant channel's redundant mean."""
        view_channels = pool.shape[1] // 2
        sums = pool[:, view_channels:].unflatten(1, (self._height_count, -1))
        inverse_view_count = 1 / sums[:, :, -1:].clamp(min=1)
        maxima = pool[:, :view_channels]
        means = (sums[:, :, :-1] * inverse_view_count).flatten(1, 2)
        return [maxima, means, inverse_view_count[:, :, 0]]


class MVDet(nn.Module):
    """The multi-view detector. See `Backbone` for `input_size` and `sample_frames`."""

    def __init__(
        self, architecture: DetectionArchitecture, input_size: tuple[int, int], sample_frames: Tensor | None = None
    ) -> None:
        super().__init__()
        self.encoder = ViewEncoder(architecture, input_size, sample_frames)
        self.head = DetectionHead(architecture)
        self._state_channels = architecture.state_channels

    def create_empty_state(self, batch_size: int, reference: Tensor) -> Tensor:
        """Return a zero recurrent state, with the device, dtype and last two dimensions of `reference`."""
        return reference.new_zeros(batch_size, self._state_channels, *reference.shape[-2:])

    def forward(
        self, frames: Tensor, grids: Tensor, frame_order: list[int], view_mask: np.ndarray, elapsed_s: Tensor
    ) -> Tensor:
        """Unroll the detector over a batch of clips, starting from a zero state.

        Args:
            frames: (clips, frames, cameras, height, width, 3) uint8.
            grids: (clips, cameras, heights, rows, columns, 2) sampling grids.
            frame_order: The frame index of each tick.
            view_mask: (clips, ticks, cameras) bool: the cameras that each tick uses.
            elapsed_s: (clips, ticks): the time since the previous tick.

        Returns:
            (clips, ticks, 3, rows, columns) heatmap logits and offsets.
        """
        features = self.encoder.extract_features(frames.flatten(0, 2)).unflatten(0, frames.shape[:3])
        # views[clip][frame][camera] are separate tensors: masking or slicing one tensor costs 20% of a training step.
        views = [
            [project_to_floor(frame_features, clip_grids).unbind() for frame_features in clip_features]
            for clip_features, clip_grids in zip(features, grids, strict=True)
        ]
        state = self.create_empty_state(len(frames), views[0][0][0])
        outputs = []
        for tick_index, frame_index in enumerate(frame_order):
            pools = [
                self.encoder.pool_views(list(itertools.compress(clip_views[frame_index], clip_mask[tick_index])))
                for clip_views, clip_mask in zip(views, view_mask, strict=True)
            ]
            output, state = self.head.step(torch.stack(pools), state, elapsed_s[:, tick_index, None])
            outputs.append(output)
        return torch.stack(outputs, dim=1)


def _create_conv(input_channels: int, output_channels: int, kernel_size: int = 3, dilation: int = 1) -> nn.Conv2d:
    """Create a size-preserving convolution with He initialization."""
    padding = dilation * (kernel_size // 2)
    conv = nn.Conv2d(input_channels, output_channels, kernel_size, padding=padding, dilation=dilation)
    nn.init.kaiming_normal_(conv.weight, nonlinearity="relu")
    return conv
