"""Epsilon-greedy rollouts of the detection selector.

The reward of a view is the reduction in detection loss that it causes, per region. Over a tick the rewards sum to the
negative final loss, which is the paper's reward, plus a constant that no action affects.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from edge.enums import SelectionScheme
from trainer.detection.environment import EncodedClip, SelectionEnvironment
from trainer.detection.network import DetectionNetwork
from trainer.selection.dqn import Transitions, select_actions
from trainer.selection.training_schedule import sample_available_mask


class CameraSelection(NamedTuple):
    """One action per episode, with the selector's inputs."""

    camera_indices: np.ndarray
    summary: Tensor
    context: Tensor


@torch.no_grad()
def select_cameras(
    network: DetectionNetwork,
    environment: SelectionEnvironment,
    action_mask: np.ndarray,
    epsilon: float,
    rng: np.random.Generator,
) -> CameraSelection:
    """Select the next camera of each episode, among those in the (episodes, cameras) `action_mask`.

    In the per-frame scheme the first view of a tick is random, and the selector gets no input from earlier ticks.
    """
    uses_state = network.scheme is SelectionScheme.VIDEO
    if not uses_state and not environment.selection_state.used_mask.any():
        epsilon = 1
    summary = network.selector.summarize(environment.pool, environment.recurrent_state * uses_state).float()
    context = summary.new_tensor(environment.selection_state.build_context(uses_state))
    camera_indices = select_actions(network.selector, (summary, context), action_mask, epsilon, rng)
    return CameraSelection(camera_indices, summary, context)


@torch.no_grad()
def collect_transitions(
    network: DetectionNetwork,
    clip: EncodedClip,
    episode_count: int,
    view_count: int,
    epsilon: float,
    rng: np.random.Generator,
) -> list[Transitions]:
    """Run `episode_count` episodes of `clip` with `view_count` views per tick, and return each step's transitions."""
    environment = SelectionEnvironment(network.detector, clip, episode_count, view_count)
    available_mask = sample_available_mask(clip.camera_count, view_count, rng)
    rollout = []
    for _ in environment.iter_ticks():
        region_losses = network.selector.sum_by_region(environment.compute_losses())
        device = region_losses.device
        for view_index in range(view_count):
            action_mask = available_mask & ~environment.selection_state.used_mask
            selection = select_cameras(network, environment, action_mask, epsilon, rng)
            environment.add_views(selection.camera_indices)
            next_region_losses = network.selector.sum_by_region(environment.compute_losses())
            transitions = Transitions(
                summary=selection.summary.half(),
                context=selection.context,
                action_mask=torch.tensor(action_mask, device=device),
                action=torch.tensor(selection.camera_indices, device=device),
                reward=region_losses - next_region_losses,
                is_terminal=torch.full((episode_count,), view_index + 1 == view_count, device=device),
            )
            rollout.append(transitions)
            region_losses = next_region_losses
        environment.commit_state()
    return rollout
