"""A 2D person detector: any Transformers object detection model that has a person class."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from edge.errors import FewviewError
from trainer.core.distributed import configure_device
from trainer.models.hub import load_from_cache_or_hub

PERSON_CLASS_NAMES = {"person", "people", "pedestrian"}
MIN_SCORE = 0.25  # low, because other cameras or other frames can confirm an uncertain box


class PersonDetector:
    """Detects people with the model `name`: a Hugging Face Hub name or a directory.

    Only safetensors weights are loaded, and no code from the model's repository is run.
    """

    def __init__(self, name: str) -> None:
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        try:
            self._processor, model = load_from_cache_or_hub(lambda: _load_processor_and_model(name))
        except (OSError, ValueError) as error:
            hint = "" if Path(name).is_dir() else " Connect to the network once to cache it, or give a directory."
            reason = str(error).strip().splitlines()[0]
            raise FewviewError(f"The detector {name} could not be loaded.{hint} Transformers error: {reason}") from None
        self._person_class_ids = [
            class_id for class_id, label in model.config.id2label.items() if label.lower() in PERSON_CLASS_NAMES
        ]
        if not self._person_class_ids:
            raise FewviewError(f"The detector {name} has no class `person`. Choose another --detector.")
        self._device, self._half_dtype = configure_device()
        self._model: Any = model.to(self._device, memory_format=torch.channels_last).eval()
        _disable_box_head_autocast(model, self._device)

    @torch.inference_mode()
    def detect(self, image: np.ndarray) -> np.ndarray:
        """Return (people, 5): left, top, right and bottom, normalized to the RGB `image`, and the score."""
        # A model without a fixed input size receives the tile at its planned size.
        has_fixed_size = bool(self._processor.size.get("height"))
        inputs = self._processor(
            images=image, do_resize=has_fixed_size, input_data_format="channels_last", return_tensors="pt"
        )
        pixel_values = inputs["pixel_values"].to(self._device, memory_format=torch.channels_last)
        with torch.autocast(self._device.type, self._half_dtype, enabled=self._half_dtype is not None):
            output = self._model(pixel_values=pixel_values)
        output.logits = output.logits.float()
        (detections,) = self._processor.post_process_object_detection(output, MIN_SCORE, target_sizes=[(1, 1)])
        boxes = torch.column_stack([detections["boxes"], detections["scores"]]).double().cpu().numpy()
        return boxes[np.isin(detections["labels"].cpu().numpy(), self._person_class_ids)]


def _load_processor_and_model(name: str) -> tuple[Any, Any]:
    processor = transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
    model = transformers.AutoModelForObjectDetection.from_pretrained(
        name, use_safetensors=True, trust_remote_code=False, dtype=torch.float32
    )
    return processor, model


def _disable_box_head_autocast(model: torch.nn.Module, device: torch.device) -> None:
    """Run the box regression layers in FP32. Half precision would round the coordinates by several pixels."""
    for module_name, module in model.named_modules():
        if "bbox" in module_name and isinstance(module, torch.nn.Linear):
            module.register_forward_pre_hook(lambda _, inputs: inputs[0].float())
            without_autocast = torch.autocast(device.type, enabled=False)
            module.forward = without_autocast(module.forward)  # type: ignore[method-assign]
