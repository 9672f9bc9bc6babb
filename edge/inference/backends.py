"""Select the inference backend for this machine."""

import importlib
import logging
import os
from pathlib import Path

from edge.errors import FewviewError
from edge.inference.engine import Backend

logger = logging.getLogger(__name__)

DEVICE_VARIABLE = "FEWVIEW_DEVICE"
JETSON_MARKER_FILE = Path("/etc/nv_tegra_release")
NVIDIA_DRIVER_FILE = Path("/dev/nvidiactl")
GPU_PACKAGE_NAMES = ("tensorrt", "pycuda", "pycuda.driver")


def create_backend(thread_count: int | None = None) -> Backend:
    """Return TensorRT if it is installed, otherwise OpenVINO on `thread_count` threads (None: all).

    FEWVIEW_DEVICE=cpu selects OpenVINO. FEWVIEW_DEVICE=gpu, which is the default on a Jetson, requires TensorRT.

    Raises:
        FewviewError: TensorRT is required or installed, but cannot be used. A fallback would last until a restart.
    """
    device = _get_requested_device()
    if device != "cpu" and (backend := _create_tensorrt_backend(is_required=device == "gpu")):
        return backend

    from edge.inference.openvino_backend import OpenVinoBackend

    return OpenVinoBackend(thread_count)


def _get_requested_device() -> str | None:
    """Return "cpu", "gpu", or None if the installed packages decide."""
    device = os.environ.get(DEVICE_VARIABLE)
    if device in ("cpu", "gpu"):
        return device
    if device:
        raise FewviewError(f"{DEVICE_VARIABLE} must be cpu or gpu; got {device!r}.")
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return "cpu"
    return "gpu" if JETSON_MARKER_FILE.exists() else None


def _create_tensorrt_backend(is_required: bool) -> Backend | None:
    """Return the TensorRT backend, or None if a package is not installed and the backend is not required."""
    cpu_hint = f"To run on the CPU instead, set {DEVICE_VARIABLE}=cpu."
    try:
        trt = importlib.import_module("tensorrt")
        cuda = importlib.import_module("pycuda.driver")
    except (ImportError, AttributeError, OSError) as error:  # a module built for another numpy raises the first two
        is_package_missing = isinstance(error, ModuleNotFoundError) and error.name in GPU_PACKAGE_NAMES
        if is_required or not is_package_missing:
            raise FewviewError(
                f"TensorRT or pycuda cannot be imported: {error}. Install them as in docs/jetson.md. {cpu_hint}"
            ) from None
        if NVIDIA_DRIVER_FILE.exists():
            logger.warning("Running on the CPU. This machine's NVIDIA GPU needs TensorRT and pycuda: %s", error)
        return None

    from edge.inference.tensorrt_backend import TensorRtBackend

    try:
        return TensorRtBackend(trt, cuda)
    except cuda.Error as error:
        raise FewviewError(
            f"TensorRT is installed, but finds no GPU: {error}. Check that the NVIDIA driver is loaded, and that this "
            f"user is in the groups video and render. {cpu_hint}"
        ) from None
