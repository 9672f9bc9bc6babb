"""Build graphs with NVIDIA's real parser and builder. TensorRT for RTX can do that without a GPU."""

import pytest

from edge.inference.tensorrt_backend import build_plan


def build_with_tensorrt_rtx(graph: bytes) -> bytes:
    """Return the plan of a serialized ONNX `graph`. Skip the calling test if `tensorrt_rtx` is not installed."""
    trt = pytest.importorskip("tensorrt_rtx", reason="NVIDIA ships it only for x86, and not for Python 3.15")
    trt_logger = trt.Logger(trt.Logger.ERROR)
    builder = trt.Builder(trt_logger)
    config = builder.create_builder_config()
    config.num_compute_capabilities = 1
    assert config.set_compute_capability(trt.ComputeCapability.SM86, 0)  # the nearest available to Orin's SM87
    return build_plan(trt, builder, config, trt_logger, graph)
