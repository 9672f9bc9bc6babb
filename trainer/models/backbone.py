"""Wraps any timm model as an extractor of feature maps at strides of about 8 and 16."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import timm
import torch
from torch import Tensor, nn

from edge.errors import FewviewError
from trainer.models.detection_architecture import DetectionArchitecture
from trainer.models.hub import load_from_cache_or_hub
from trainer.models.pruning import prune_resnet

FEATURE_STRIDES = (8, 16)


class NormalizingModule(nn.Module):
    """A module with the input normalization of a timm model, given that model's `pretrained_cfg`."""

    mean: Tensor
    scale: Tensor

    def __init__(self, pretrained_config: dict[str, Any]) -> None:
        super().__init__()
        self.register_buffer("mean", 255 * torch.tensor(pretrained_config["mean"]).view(1, 3, 1, 1))
        self.register_buffer("scale", 1 / (255 * torch.tensor(pretrained_config["std"]).view(1, 3, 1, 1)))

    def normalize(self, frames: Tensor) -> Tensor:
        """Convert (batch, height, width, 3) RGB uint8 `frames` to normalized float NCHW."""
        # TensorRT cannot transpose uint8, so the cast comes first.
        return (frames.float().permute(0, 3, 1, 2) - self.mean) * self.scale


class Backbone(NormalizingModule):
    """The detector's feature extractor.

    Args:
        input_size: (width, height) of the frames.
        sample_frames: (count, height, width, 3) uint8 frames from the rig. With them, the backbone loads pretrained
            weights and, if it is pruned, is refitted on these frames. With None, it is initialized randomly.
    """

    def __init__(
        self, architecture: DetectionArchitecture, input_size: tuple[int, int], sample_frames: Tensor | None
    ) -> None:
        stages = _create_feature_extractor(architecture, input_size, pretrained=sample_frames is not None)
        super().__init__(stages.pretrained_cfg)
        self.stages: Any = stages
        self.channels: list[int] = stages.feature_info.channels()
        keep_ratio = architecture.channel_keep_ratio
        if keep_ratio < 1:
            sample_images = None if sample_frames is None else self.normalize(sample_frames)
            prune_resnet(stages.model, keep_ratio, sample_images)
            self.channels = [round(keep_ratio * channel_count) for channel_count in self.channels]
        self._is_channels_last = getattr(stages, "output_fmt", "NCHW") == "NHWC"

    def forward(self, frames: Tensor) -> list[Tensor]:
        """Return the NCHW feature maps of (batch, height, width, 3) uint8 `frames`, highest resolution first."""
        feature_maps = self.stages(self.normalize(frames))
        if self._is_channels_last:
            return [feature_map.permute(0, 3, 1, 2) for feature_map in feature_maps]
        return list(feature_maps)


def create_timm_model(name: str, pretrained: bool, **options: Any) -> Any:
    """Call `timm.create_model`. Pretrained weights that are cached load without a request."""
    return load_from_cache_or_hub(lambda: timm.create_model(name, pretrained=pretrained, **options))


@contextmanager
def translate_timm_errors(backbone_name: str) -> Iterator[None]:
    """Validate `backbone_name`, and convert errors raised while creating that backbone to `FewviewError`."""
    if not timm.is_model(backbone_name):
        raise FewviewError(f"timm has no backbone {backbone_name!r}. Choose one from timm.list_pretrained().")
    try:
        yield
    except (RuntimeError, TypeError, ValueError, AttributeError, AssertionError) as error:
        raise FewviewError(f"timm cannot extract feature maps from {backbone_name}: {error}") from None
    except OSError as error:
        raise FewviewError(
            f"Cannot download the weights of {backbone_name} from huggingface.co ({type(error).__name__}). "
            "Run once with network access to cache them, or choose another --backbone."
        ) from None


def _create_feature_extractor(
    architecture: DetectionArchitecture, input_size: tuple[int, int], pretrained: bool
) -> Any:
    name = architecture.backbone
    options: dict[str, Any] = {"output_stride": 8} if architecture.dilated else {}
    if architecture.stage_blocks:
        options |= {"layers": architecture.stage_blocks, "pretrained_strict": False}
        # Otherwise timm warns about the pretrained weights of every omitted block.
        logging.getLogger("timm.models._builder").setLevel(logging.ERROR)
    with translate_timm_errors(name):
        if getattr(timm.get_pretrained_cfg(name), "fixed_input_size", False):
            options["img_size"] = input_size[::-1]
        full_model = timm.create_model(name, **options)
        if hasattr(full_model, "forward_intermediates"):
            options["feature_cls"] = "getter"  # removes the later stages, which some other wrappers still run
        options["features_only"] = True
        stage_indices = _select_stage_indices(full_model.feature_info)
        return create_timm_model(name, pretrained, out_indices=stage_indices, **options)


def _select_stage_indices(feature_info: Any) -> list[int]:
    """Return the index of the last stage within each of `FEATURE_STRIDES`, or [0] if all strides are larger."""
    strides = [stage["reduction"] for stage in getattr(feature_info, "info", feature_info)]
    stage_indices = set()
    for max_stride in FEATURE_STRIDES:
        candidates = [index for index, stride in enumerate(strides) if stride <= max_stride]
        stage_indices.update(candidates[-1:])
    return sorted(stage_indices) or [0]
