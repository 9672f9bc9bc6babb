"""Downloads the default person detector into the Hugging Face cache, and prints its directory."""

from trainer.options import DEFAULT_DETECTOR  # isort: skip (importing the trainer disables the hub's telemetry)

import huggingface_hub

print(huggingface_hub.snapshot_download(DEFAULT_DETECTOR, allow_patterns=["*.json", "*.safetensors"]))
