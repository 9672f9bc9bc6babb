"""The MVSelect Q-network (Hou, Gould and Zheng) for classification.

As in the paper, a camera branch and an observation branch together give Q(s, a). In addition, each used view predicts
a value for every camera *offset* from its own camera. On a ring of cameras, that term is rotation-equivariant, so
what is learned for one camera transfers to all. Submodule and buffer names are weight keys or ONNX tensor names.
"""

import torch
from torch import Tensor, nn

HIDDEN_SIZE = 96


class ClassificationSelector(nn.Module):
    """Estimates by how much each camera's view would raise the probability of the true class."""

    placing: Tensor  # (cameras * offsets, cameras): one-hot encoding of (camera + offset) % cameras

    def __init__(self, camera_count: int, pose_embedding_size: int, class_count: int) -> None:
        super().__init__()
        self._camera_count = camera_count
        self._pose_embedding_size = pose_embedding_size
        cyclic_shifts = [torch.eye(camera_count).roll(camera_index, dims=1) for camera_index in range(camera_count)]
        self.register_buffer("placing", torch.cat(cyclic_shifts), persistent=False)
        # A learned embedding per camera, and the projection of a view's pose embedding.
        self.identity = nn.Parameter(torch.zeros(camera_count, HIDDEN_SIZE))
        self.look = nn.Sequential(
            nn.Linear(pose_embedding_size, HIDDEN_SIZE), nn.ReLU(), nn.Linear(HIDDEN_SIZE, HIDDEN_SIZE)
        )
        # The camera branch and the observation branch.
        self.cameras = nn.Linear(camera_count + 1, HIDDEN_SIZE)
        self.observation = nn.Linear(HIDDEN_SIZE + class_count + 1, HIDDEN_SIZE)
        # Q-values by camera index, and by offset from a used camera.
        self.own = _create_value_head(camera_count)
        self.advice = _create_value_head(camera_count)

    def compute_q_values(self, summary: Tensor, context: Tensor, camera_indices: Tensor | None = None) -> Tensor:
        """Return Q-values of shape (batch, cameras, 1), or (batch, 1, 1) with `camera_indices`.

        Args:
            summary: Every camera's pose embedding (zero if the camera is unused), then the class probabilities.
            context: The output of `SelectionState.build_context`, one row per sample.
            camera_indices: (batch,): the only action to evaluate in each row.
        """
        camera_count = self._camera_count
        pose_column_count = camera_count * self._pose_embedding_size
        used_mask = context[:, :camera_count]
        inverse_remaining_views = context[:, 2 * camera_count :]
        class_probabilities = summary[:, pose_column_count:]
        pose_features = self.look(summary[:, :pose_column_count].unflatten(1, (camera_count, -1)))

        pooled_features = ((pose_features + self.identity).relu() * used_mask[..., None]).amax(dim=1)
        confidence = class_probabilities.amax(dim=1, keepdim=True)
        observation = torch.cat([pooled_features, class_probabilities, confidence], dim=1)
        state = self.cameras(torch.cat([used_mask, inverse_remaining_views], dim=1)) + self.observation(observation)

        view_weights = used_mask / used_mask.sum(dim=1, keepdim=True).clamp(min=1)
        offset_values = self.advice(pose_features + state[:, None]) * view_weights[..., None]
        q_values = self.own(state) + offset_values.flatten(1) @ self.placing
        if camera_indices is not None:
            q_values = q_values.gather(1, camera_indices[:, None])
        return q_values[..., None]

    def forward(self, summary: Tensor, context: Tensor) -> Tensor:
        """Compute the `select` graph: Q-values of shape (batch, cameras)."""
        return self.compute_q_values(summary, context)[..., 0]


def _create_value_head(camera_count: int) -> nn.Sequential:
    return nn.Sequential(
        nn.ReLU(), nn.Linear(HIDDEN_SIZE, HIDDEN_SIZE), nn.ReLU(), nn.Linear(HIDDEN_SIZE, camera_count)
    )
