"""Training and evaluation of task networks and view selectors. Requires the `train` extra."""

import os

# The Hugging Face Hub client reads this variable at import time, and timm imports that client.
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
# Otherwise Transformers asks a remote service to convert any detector that lacks safetensors weights.
os.environ.setdefault("DISABLE_SAFETENSORS_CONVERSION", "1")
