"""MVSelect (Hou, Gould and Zheng) for detection: a camera branch and an observation branch yield Q(s, a).

Q is a sum over regions of the floor, with shared weights. One action then gives a training signal for every region
with people in it, whereas a single value for the entire floor would give one.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from edge.geometry.camera_model import Calibration
from edge.geometry.floor import lift_to_heights
from edge.geometry.floor_grid import FloorGrid
from edge.geometry.visibility import BODY_HEIGHTS_M, compute_visibility
from edge.inference.manifest import DetectionLayout

HIDDEN_SIZE = 24
REGION_SIDE_M = 1.2
MAX_REGION_COUNT = 400
REFERENCE_PERSON_HEIGHT_PX = 50
RELATIVE_PERSON_HEIGHT_RANGE = (0.1, 10)


class DetectionSelector(nn.Module):
    """The detector's Q-network.

    Attributes (their names are keys of the weights file):
        geometry: (cameras, regions, features) fixed features. The first is the visible fraction of the region.
        identity: A learned embedding of each camera.
        placement: Embeds `geometry`.
        cameras: The camera branch, which encodes the cameras used on this tick and on earlier ones.
        observation: The observation branch, which encodes the pooled views and the recurrent state.
        candidate: Projects the embedding of the camera that is being valued.
        timing: Embeds that camera's recency and the number of remaining views.
        own: The advantage stream, which depends on the camera.
        shared: The state value stream, which is common to all cameras.
    """

    geometry: Tensor

    def __init__(self, layout: DetectionLayout, calibrations: Sequence[Calibration], view_channels: int) -> None:
        super().__init__()
        grid = layout.grid
        min_region_side = math.ceil(math.sqrt(math.prod(grid.shape) / MAX_REGION_COUNT))
        region_side = max(round(REGION_SIDE_M / grid.cell_m), min_region_side)
        self._region_shape = (min(region_side, grid.shape[0]), min(region_side, grid.shape[1]))
        self._view_channels = view_channels
        cell_features = [_compute_geometry(grid, calibration, layout.input_size) for calibration in calibrations]
        region_features = self._average_by_region(torch.from_numpy(np.stack(cell_features)))
        self.register_buffer("geometry", region_features.flatten(2).mT.contiguous())

        self.identity = nn.Parameter(torch.zeros(len(calibrations), 1, HIDDEN_SIZE))
        self.placement = nn.Linear(self.geometry.shape[-1], HIDDEN_SIZE)
        self.cameras = nn.Linear(2 * HIDDEN_SIZE + 1, HIDDEN_SIZE)
        self.observation = nn.Sequential(
            nn.Conv2d(view_channels + layout.state_channels, HIDDEN_SIZE, 1),
            nn.ReLU(),
            nn.Conv2d(HIDDEN_SIZE, HIDDEN_SIZE, 3, padding=1),
        )
        self.candidate = nn.Linear(HIDDEN_SIZE, HIDDEN_SIZE)
        self.timing = nn.Linear(2, HIDDEN_SIZE)
        self.own = nn.Sequential(nn.ReLU(), nn.Linear(HIDDEN_SIZE, HIDDEN_SIZE), nn.ReLU(), nn.Linear(HIDDEN_SIZE, 1))
        self.shared = nn.Sequential(nn.ReLU(), nn.Linear(HIDDEN_SIZE, 1))

    def sum_by_region(self, maps: Tensor) -> Tensor:
        """Sum (batch, rows, columns) `maps` over the cells of each region, giving (batch, regions)."""
        return functional.avg_pool2d(maps, self._region_shape, ceil_mode=True, divisor_override=1).flatten(1)

    def summarize(self, pool: Tensor, state: Tensor) -> Tensor:
        """Average the maximum over views and the recurrent state over each region.

        This has no weights, so the replay buffer can store its result.
        """
        region_maxima = self._average_by_region(pool)[:, : self._view_channels]
        return torch.cat([region_maxima, self._average_by_region(state)], dim=1)

    def compute_q_values(self, summary: Tensor, context: Tensor, camera_indices: Tensor | None = None) -> Tensor:
        """Return (batch, cameras, regions) values, or (batch, 1, regions) for the (batch,) `camera_indices`.

        `summary` comes from `summarize`, and `context` from `SelectionState.build_context`.
        """
        camera_count = len(self.geometry)
        visibility = self.geometry[..., :1]
        used_mask = context[:, :camera_count]
        recency = context[:, camera_count : 2 * camera_count]
        inverse_views_left = context[:, 2 * camera_count :]

        embeddings = (self.placement(self.geometry) + self.identity).relu() * visibility
        # The paper's sum of the embeddings of the used cameras, and a recency-weighted sum for earlier ticks.
        embedding_sums = [
            (weights @ embeddings.flatten(1)).unflatten(1, (-1, HIDDEN_SIZE)) for weights in (used_mask, recency)
        ]
        region_recency = (recency[:, :, None, None] * visibility).amax(dim=1)
        camera_features = self.cameras(torch.cat([*embedding_sums, region_recency], dim=-1))
        state_features = camera_features + self.observation(summary).flatten(2).mT

        candidate_features = self.candidate(embeddings)
        if camera_indices is not None:
            # The backward pass of advanced indexing sums in a nondeterministic order; that of index_select does not.
            candidate_features = candidate_features.index_select(0, camera_indices)[:, None]
            visibility = visibility.index_select(0, camera_indices)[:, None]
            recency = recency.gather(1, camera_indices[:, None])
        timing_features = self.timing(torch.stack([recency, inverse_views_left.expand_as(recency)], dim=-1))
        advantages = self.own(state_features[:, None] + candidate_features + timing_features[:, :, None]) * visibility
        return (advantages + self.shared(state_features)[:, None])[..., 0]

    def forward(self, pool: Tensor, state: Tensor, context: Tensor) -> Tensor:
        """Run the `select` graph: return the (batch, cameras) action values."""
        return self.compute_q_values(self.summarize(pool, state), context).sum(dim=-1)

    def _average_by_region(self, maps: Tensor) -> Tensor:
        return functional.avg_pool2d(maps, self._region_shape, ceil_mode=True, count_include_pad=False)


def _compute_geometry(grid: FloorGrid, calibration: Calibration, input_size: tuple[int, int]) -> np.ndarray:
    """Return one camera's (features, rows, columns) geometry, which is zero in the cells that it cannot see.

    The features are a constant, the visibility at each body height, a person's log height in pixels, the camera's
    elevation angle, and two harmonics of its bearing.
    """
    visibility = compute_visibility(grid, calibration)
    cell_centers = grid.compute_cell_centers()
    offsets_to_camera = calibration.position[:2] - cell_centers
    feet_xy, head_xy = calibration.project_points(lift_to_heights(cell_centers, BODY_HEIGHTS_M[::2]))
    person_height_px = np.linalg.norm((feet_xy - head_xy) * input_size, axis=-1) / 2
    relative_height = np.nan_to_num(person_height_px, nan=REFERENCE_PERSON_HEIGHT_PX) / REFERENCE_PERSON_HEIGHT_PX
    elevation = np.arctan2(calibration.position[2], np.linalg.norm(offsets_to_camera, axis=-1))
    bearing = np.arctan2(offsets_to_camera[..., 1], offsets_to_camera[..., 0])
    features = [
        np.ones(grid.shape),
        *visibility,
        np.log(np.clip(relative_height, *RELATIVE_PERSON_HEIGHT_RANGE)),
        2 * elevation,
        np.cos(bearing),
        np.sin(bearing),
        np.cos(2 * bearing),
        np.sin(2 * bearing),
    ]
    return (np.stack(features) * visibility.any(axis=0)).astype(np.float32)
