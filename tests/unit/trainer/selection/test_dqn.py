import pytest
import torch

from trainer.selection.dqn import Transitions, compute_td_loss

DISCOUNT = 0.99


class TabularQNetwork:
    """Returns the context as the action values."""

    def compute_q_values(self, summary, context, camera_indices=None):
        values = context if camera_indices is None else context.gather(1, camera_indices[:, None])
        return values[..., None]


# One episode of two steps. Its values satisfy the Bellman equation only if the masked values 100 and 5 are ignored.
TRANSITIONS = Transitions(
    summary=torch.zeros(2),
    context=torch.tensor([[1 + DISCOUNT * 2, 0, 0], [100, 2, 5]]),
    action_mask=torch.tensor([[True, True, True], [False, True, False]]),
    action=torch.tensor([0, 1]),
    reward=torch.tensor([[1.0], [2.0]]),
    is_terminal=torch.tensor([False, True]),
)


def test_td_target_ignores_masked_actions_and_stops_at_terminal_state():
    loss = compute_td_loss(TabularQNetwork(), TabularQNetwork(), TRANSITIONS, torch.tensor([0, 1]), DISCOUNT)
    assert loss == pytest.approx(0, abs=1e-9)


def test_td_target_without_discount_is_the_reward():
    loss = compute_td_loss(TabularQNetwork(), TabularQNetwork(), TRANSITIONS, torch.tensor([0]), discount=0)
    assert loss == pytest.approx((DISCOUNT * 2) ** 2)
