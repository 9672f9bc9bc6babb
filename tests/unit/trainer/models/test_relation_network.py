"""The Relation Network's blocks against the paper's equations, written out term by term in its notation."""

import itertools
import math

import torch
from hypothesis import given
from hypothesis import strategies as st

from trainer.models.relation_network import IntegratingBlock, ReinforcingBlock

CHANNEL_COUNT = 5
MATCH_SIZE = 3
VIEW_MASKS = st.lists(st.booleans(), min_size=1, max_size=4).filter(any)
SEEDS = st.integers(0, 1000)


@given(VIEW_MASKS, st.integers(1, 4), st.booleans(), SEEDS)
@torch.no_grad()
def test_reinforcing_block_matches_equations_4_to_9(view_mask, region_count, normalize_across_views, seed):
    torch.manual_seed(seed)
    block = ReinforcingBlock(CHANNEL_COUNT, MATCH_SIZE, normalize_across_views).double()
    block.f.weight.normal_()
    r = 2 * torch.randn(len(view_mask), region_count, CHANNEL_COUNT).double() * torch.tensor(view_mask)[:, None, None]

    actual = block(r[None], torch.tensor([view_mask]))[0]

    view_indices = [index for index, is_used in enumerate(view_mask) if is_used]
    regions = list(itertools.product(view_indices, range(region_count)))
    w_r = block.embed.weight
    w_g = block.g.weight
    w_f = block.f.weight
    for i, j in regions:
        e = {(m, n): math.exp(torch.dot(w_r @ r[i, j], w_r @ r[m, n]) / math.sqrt(MATCH_SIZE)) for m, n in regions}
        if normalize_across_views:
            attention = {region: e[region] / sum(e.values()) for region in regions}
        else:
            view_sums = {m: sum(e[m, n] for n in range(region_count)) for m in view_indices}
            attention = {(m, n): e[m, n] / (len(view_indices) * view_sums[m]) for m, n in regions}
        expected = r[i, j] + w_f @ sum(attention[m, n] * (w_g @ r[m, n]) for m, n in regions)
        assert torch.allclose(actual[i, j], expected)


@given(VIEW_MASKS, SEEDS)
@torch.no_grad()
def test_integrating_block_matches_equations_11_to_14(view_mask, seed):
    torch.manual_seed(seed)
    block = IntegratingBlock(CHANNEL_COUNT, MATCH_SIZE)
    f = torch.randn(len(view_mask), CHANNEL_COUNT) * torch.tensor(view_mask)[:, None]

    actual = block(f[None], torch.tensor([view_mask]))[0]

    view_indices = [index for index, is_used in enumerate(view_mask) if is_used]
    w_a = block.embed.weight
    scores = {i: max(float(sum(torch.dot(w_a @ f[i], w_a @ f[j]) for j in view_indices)), 0) for i in view_indices}
    expected = sum(scores[i] / sum(scores.values()) * f[i] for i in view_indices)
    assert torch.allclose(actual, expected, atol=1e-4)


def test_zero_scores_give_uniform_importance_and_finite_gradients():
    block = IntegratingBlock(2, MATCH_SIZE)
    torch.nn.init.zeros_(block.embed.weight)
    view_mask = torch.tensor([[True, False, True]])
    view_vectors = torch.tensor([[[1.0, 2], [0, 0], [3, 6]]], requires_grad=True)

    pooled = block(view_vectors, view_mask)
    pooled.sum().backward()

    assert block.compute_importance(view_vectors, view_mask).tolist() == [[0.5, 0, 0.5]]
    assert pooled.tolist() == [[2, 4]]
    assert view_vectors.grad.isfinite().all()
    assert block.embed.weight.grad.isfinite().all()
