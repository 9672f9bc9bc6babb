"""The multi-view classifier's encoder and head."""

import pytest
import torch

from edge.errors import FewviewError
from testing.classifiers import CLASS_COUNT, create_tiny_classifier
from trainer.models.mvcnn_architecture import ClassificationArchitecture
from trainer.options import Reinforcing


def create_frames(view_count, side_px=64):
    return torch.randint(256, (view_count, side_px, side_px, 3), dtype=torch.uint8)


@pytest.mark.parametrize("integrating", [True, False])
@pytest.mark.parametrize(
    ("reinforcing", "reinforce_after"),
    [(Reinforcing.OFF, None), (Reinforcing.ACROSS, None), *((Reinforcing.INSIDE, stage) for stage in range(5))],
)
def test_head_is_invariant_to_view_order_and_to_masked_views(reinforcing, reinforce_after, integrating):
    input_px = 32 if reinforce_after == 0 else 64  # attention over the first stage's regions is slow
    network = create_tiny_classifier(
        reinforcing=reinforcing, reinforce_after=reinforce_after, integrating=integrating, input_px=input_px
    )
    views, _ = network.encoder(create_frames(4, input_px))
    assert views.shape[1:] == network.layout.view_feature_shape
    expected_logits, expected_descriptor = network.head(views[None, :3])

    shuffled_views = torch.stack([views[2], views[3] * torch.nan, views[0], views[3] * 1e30, views[1]])
    logits, descriptor = network.head(shuffled_views[None], torch.tensor([[True, False, True, False, True]]))
    all_view_logits, _ = network.head(views[None])

    assert torch.allclose(logits, expected_logits, atol=1e-5)
    assert torch.allclose(descriptor, expected_descriptor, atol=1e-5)
    assert not torch.equal(all_view_logits, expected_logits)


def test_head_without_relation_blocks_is_max_pooling():
    network = create_tiny_classifier(reinforcing=Reinforcing.OFF, integrating=False)
    head = network.head
    views, _ = network.encoder(create_frames(3))

    logits, _ = head(views[None])

    pooled = head.fc6(views.flatten(1)).relu().amax(dim=0)
    assert torch.allclose(logits[0], head.classes(head.fc7(pooled).relu()), atol=1e-5)


@pytest.mark.parametrize("backbone", ["resnet18", "mobilenetv3_small_050", "test_convnext", "test_efficientnet"])
def test_backbone_can_be_split_at_an_inner_stage(backbone):
    network = create_tiny_classifier(backbone=backbone, reinforce_after=2)

    views, pose_embeddings = network.encoder(create_frames(2))
    logits, _ = network.head(views[None])

    assert logits.shape == (1, CLASS_COUNT)
    assert pose_embeddings.shape == (2, network.layout.pose_embedding_size)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"reinforce_after": 9}, "--reinforce-after 9 is out of range: test_resnet has stages 0 to 4"),
        ({"reinforce_after": 0, "input_px": 128}, "4096 regions per view.*smaller --input-px"),
        ({"backbone": "test_vit"}, "test_vit"),
    ],
)
def test_invalid_architecture_is_rejected(overrides, message):
    with pytest.raises(FewviewError, match=message):
        create_tiny_classifier(**overrides)


@pytest.mark.parametrize(
    ("input_px", "aspect_ratio", "expected_size"),
    [(100, 1.05, (100, 100)), (128, 16 / 9, (160, 96)), (32, 0.1, (32, 96))],
)
def test_input_size_follows_aspect_ratio(input_px, aspect_ratio, expected_size):
    assert ClassificationArchitecture(input_px=input_px).compute_input_size(aspect_ratio) == expected_size
