"""Large-margin learning of a low-rank Mahalanobis metric for retrieval (Simonyan et al., BMVC 2013)."""

import torch
from torch import Tensor, nn
from torch.optim.lr_scheduler import LambdaLR

STEP_COUNT = 300
BATCH_SIZE = 256
LEARNING_RATE = 2e-3
MARGIN = 1
INITIAL_THRESHOLD = 2.0  # squared distance
INITIAL_PROJECTION_SCALE = 2.0  # makes the distances between unit descriptors comparable to the margin


def fit_metric(projection: nn.Linear, descriptors: Tensor, labels: Tensor, seed: int) -> None:
    """Fit `projection` in place, starting from the principal components of `descriptors` (objects, features).

    A hinge loss pushes the squared distances of same-class pairs below a learned threshold, and all others above it.
    """
    mean = descriptors.mean(dim=0)
    centered = descriptors - mean
    eigenvectors = torch.linalg.eigh(centered.T @ centered).eigenvectors  # in ascending order of eigenvalue
    components = eigenvectors.flip(1).T[: projection.out_features]
    weight = torch.zeros_like(projection.weight)
    weight[: len(components)] = INITIAL_PROJECTION_SCALE * components
    threshold = weight.new_tensor(INITIAL_THRESHOLD)

    optimizer = torch.optim.Adam([weight.requires_grad_(), threshold.requires_grad_()], LEARNING_RATE)
    scheduler = LambdaLR(optimizer, lambda step: 1 - step / STEP_COUNT)
    generator = torch.Generator().manual_seed(seed)
    for _ in range(STEP_COUNT):
        indices = torch.randint(len(labels), (BATCH_SIZE,), generator=generator)
        loss = _compute_hinge_loss(centered[indices] @ weight.T, labels[indices], threshold)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        scheduler.step()
    projection.load_state_dict({"weight": weight.detach(), "bias": -weight.detach() @ mean})


def _compute_hinge_loss(embeddings: Tensor, labels: Tensor, threshold: Tensor) -> Tensor:
    """Return the mean hinge loss of the same-class pairs plus that of the other pairs."""
    is_same_class = labels[:, None] == labels
    squared_norms = embeddings.square().sum(dim=1)
    squared_distances = squared_norms[:, None] + squared_norms - 2 * embeddings @ embeddings.T
    slack = threshold - squared_distances
    positive_loss = (MARGIN - slack)[is_same_class].relu().mean()
    negative_loss = (MARGIN + slack)[~is_same_class].relu().sum() / (~is_same_class).sum().clamp(min=1)
    return positive_loss + negative_loss
