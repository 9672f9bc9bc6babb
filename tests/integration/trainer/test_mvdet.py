"""MVDet with real timm backbones."""

import numpy as np
import pytest
import torch

from edge.config.loading import load_rig
from edge.errors import FewviewError
from trainer.detection.config import PRESETS
from trainer.models.detection_architecture import DetectionArchitecture
from trainer.models.mvdet import MVDet
from trainer.options import Preset

INPUT_SIZE = (96, 64)
GRID_SHAPE = (10, 12)


def create_clip(architecture, camera_count):
    """Return the random frames and sampling grids of one clip of two frames."""
    torch.manual_seed(0)
    frames = torch.randint(256, (1, 2, camera_count, *INPUT_SIZE[::-1], 3), dtype=torch.uint8)
    grids = torch.rand(1, camera_count, len(architecture.heights_m), *GRID_SHAPE, 2) * 3 - 1.5
    return frames, grids


@pytest.mark.parametrize(
    "backbone",
    [
        "resnet18",
        "mobilenetv3_large_100",
        "efficientnet_b0",
        "convnext_atto",
        "densenet121",
        "vit_tiny_patch16_224",
        "swin_tiny_patch4_window7_224",
    ],
)
def test_gradients_reach_every_backbone_family(backbone):
    architecture = DetectionArchitecture(backbone=backbone)
    detector = MVDet(architecture, INPUT_SIZE)
    output = detector(*create_clip(architecture, camera_count=2), [0, 1], np.ones((1, 2, 2), bool), torch.ones(1, 2))
    output.sum().backward()
    assert output.shape == (1, 2, 3, *GRID_SHAPE)
    gradients = [parameter.grad for parameter in detector.encoder.backbone.parameters() if parameter.grad is not None]
    assert sum(gradient.abs().sum() for gradient in gradients) > 0


def test_unknown_backbone_is_rejected():
    with pytest.raises(FewviewError, match="timm has no backbone 'resnet19'"):
        MVDet(DetectionArchitecture(backbone="resnet19"), INPUT_SIZE)


@pytest.mark.parametrize("preset", PRESETS)
@torch.no_grad()
def test_incremental_pooling_in_any_order_matches_the_training_forward_pass(preset):
    architecture, _ = PRESETS[preset]
    detector = MVDet(architecture, INPUT_SIZE).eval()
    frames, grids = create_clip(architecture, camera_count=3)
    view_mask = np.array([[[1, 0, 1], [1, 1, 0]]], bool)
    expected = detector(frames, grids, [0, 1], view_mask, torch.tensor([[1.5, 0.2]]))

    reference = torch.zeros(GRID_SHAPE)
    state = detector.create_empty_state(1, reference)
    for frame_index, (camera_indices, elapsed_s) in enumerate([((2, 0), 1.5), ((0, 1), 0.2)]):
        pool = detector.encoder.create_empty_pool(1, reference)
        for camera_index in camera_indices:
            pool = detector.encoder(frames[:, frame_index, camera_index], grids[0, camera_index], pool)
        output, state = detector.head.step(pool, state, torch.tensor([[elapsed_s]]))
        torch.testing.assert_close(output, expected[:, frame_index], atol=1e-3, rtol=1e-3)


def test_paper_preset_has_the_published_shapes():
    architecture, _ = PRESETS[Preset.PAPER]
    layout = architecture.compute_layout(load_rig("wildtrack"))
    assert layout.input_size == (1280, 720)
    assert layout.grid.shape == (360, 120)
    assert layout.pool_channels == 128

    detector = MVDet(architecture, layout.input_size)
    assert detector.encoder.backbone.channels == [512]
    features = detector.encoder.extract_features(torch.zeros(1, 64, 96, 3, dtype=torch.uint8))
    assert features.shape == (1, 1, 128, 8, 12)
    head_convs = [module for module in detector.head.modules() if isinstance(module, torch.nn.Conv2d)]
    assert [(conv.in_channels, conv.dilation[0]) for conv in head_convs] == [(128, 1), (128, 2), (128, 4), (128, 1)]
