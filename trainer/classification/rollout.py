"""Epsilon-greedy view selection episodes on cached features."""

from collections.abc import Sequence

import numpy as np
import torch

from edge.selection.policies import SelectionState
from trainer.classification.feature_cache import FeatureCache
from trainer.classification.network import ClassificationNetwork
from trainer.selection.dqn import Transitions, select_actions


@torch.no_grad()
def run_rollout(
    network: ClassificationNetwork,
    cache: FeatureCache,
    object_indices: np.ndarray,
    available_mask: np.ndarray,
    epsilons: Sequence[float],
    rng: np.random.Generator,
) -> list[Transitions]:
    """Run one episode per object, in parallel.

    A view's reward is the increase in the probability of the true class, so an episode's rewards sum to the final
    probability.

    Args:
        network: Its selector chooses the views, and its head classifies them.
        cache: The encoded objects.
        object_indices: (episodes,) indices into `cache`.
        available_mask: (cameras,): the cameras that may be chosen.
        epsilons: The probability of a random action at each step. Its length is the number of views.
        rng: The source of the random actions.

    Returns:
        The transitions of each step, with one row per episode.
    """
    episode_count = len(object_indices)
    view_count = len(epsilons)
    state_shape = (episode_count, len(available_mask))
    state = SelectionState(np.zeros(state_shape, bool), np.full(state_shape, np.inf), view_count)
    pose_embeddings = cache.pose_embeddings[object_indices]
    labels = cache.labels[object_indices, None]
    device = pose_embeddings.device
    probabilities = pose_embeddings.new_zeros(episode_count, network.layout.class_count)
    action_history = []
    transitions = []
    for step, epsilon in enumerate(epsilons):
        used_pose_embeddings = pose_embeddings * pose_embeddings.new_tensor(state.used_mask[..., None])
        summary = torch.cat([used_pose_embeddings.flatten(1), probabilities], dim=1)
        context = summary.new_tensor(state.build_context(use_state=False))
        action_mask = available_mask & ~state.used_mask
        actions = select_actions(network.selector, (summary, context), action_mask, epsilon, rng)
        action_history.append(actions)
        state.used_mask[np.arange(episode_count), actions] = True

        logits, _ = cache.run_head(network.head, object_indices, np.column_stack(action_history))
        next_probabilities = logits.softmax(dim=1)
        transitions.append(
            Transitions(
                summary=summary,
                context=context,
                action_mask=torch.tensor(action_mask, device=device),
                action=torch.tensor(actions, device=device),
                reward=(next_probabilities - probabilities).gather(1, labels),
                is_terminal=torch.full((episode_count,), step == view_count - 1, device=device),
            )
        )
        probabilities = next_probabilities
    return transitions


def get_camera_indices(transitions: Sequence[Transitions]) -> np.ndarray:
    """Return the (episodes, views) camera indices that a rollout chose, in order."""
    return torch.stack([step.action for step in transitions], dim=1).cpu().numpy()
