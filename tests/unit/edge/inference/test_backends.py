import platform
import sys

import pytest

from edge.errors import FewviewError
from edge.inference import backends
from edge.inference.backends import create_backend
from edge.inference.model_directory import BUNDLED_MODEL_DIRECTORY
from edge.inference.openvino_backend import OpenVinoBackend
from testing.fake_cuda import FakeGpu, create_fake_cuda


@pytest.fixture(autouse=True)
def _machine_without_gpu_packages(monkeypatch, tmp_path):
    monkeypatch.setattr(backends, "JETSON_MARKER_FILE", tmp_path / "nv_tegra_release")
    monkeypatch.setitem(sys.modules, "tensorrt", None)
    monkeypatch.setitem(sys.modules, "pycuda", None)
    monkeypatch.delenv("FEWVIEW_DEVICE", raising=False)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


@pytest.fixture
def _tensorrt_without_gpu(monkeypatch):
    cuda = create_fake_cuda(FakeGpu())

    def raise_no_device():
        raise cuda.Error("cuInit failed: no CUDA-capable device is detected")

    cuda.init = raise_no_device
    monkeypatch.setitem(sys.modules, "tensorrt", object())
    monkeypatch.setitem(sys.modules, "pycuda.driver", cuda)


def test_cpu_is_used_without_tensorrt():
    assert create_backend().name == "OpenVINO"


def test_cpu_is_used_without_pycuda(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorrt", object())
    assert create_backend().name == "OpenVINO"


@pytest.mark.usefixtures("_tensorrt_without_gpu")
def test_tensorrt_without_a_gpu_is_an_error():
    with pytest.raises(FewviewError, match=r"finds no GPU: cuInit failed.*FEWVIEW_DEVICE=cpu"):
        create_backend()


@pytest.mark.usefixtures("_tensorrt_without_gpu")
@pytest.mark.parametrize(("name", "value"), [("FEWVIEW_DEVICE", "cpu"), ("CUDA_VISIBLE_DEVICES", "")])
def test_cpu_is_used_on_request(monkeypatch, name, value):
    backends.JETSON_MARKER_FILE.touch()
    monkeypatch.setenv(name, value)
    assert create_backend().name == "OpenVINO"


def test_installed_package_that_fails_to_import_is_an_error(monkeypatch, tmp_path):
    (tmp_path / "tensorrt.py").write_text("raise ImportError('numpy.core.multiarray failed to import')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "tensorrt")
    with pytest.raises(FewviewError, match=r"cannot be imported: numpy\.core\.multiarray"):
        create_backend()


def test_jetson_requires_tensorrt():
    backends.JETSON_MARKER_FILE.touch()
    with pytest.raises(FewviewError, match="cannot be imported"):
        create_backend()


@pytest.mark.parametrize(("device", "expected"), [("gpu", "cannot be imported"), ("cuda", "must be cpu or gpu")])
def test_unavailable_device_is_an_error(monkeypatch, device, expected):
    monkeypatch.setenv("FEWVIEW_DEVICE", device)
    with pytest.raises(FewviewError, match=expected):
        create_backend()


@pytest.mark.parametrize(("machine", "expected_type"), [("aarch64", "dynamic"), ("x86_64", "f32")])
def test_openvino_keeps_the_tensor_types_of_a_graph_on_arm(monkeypatch, machine, expected_type):
    monkeypatch.setattr(platform, "machine", lambda: machine)
    compiled_model = OpenVinoBackend().compile_model((BUNDLED_MODEL_DIRECTORY / "graphs/head.fp16.onnx").read_bytes())
    assert compiled_model.get_property("INFERENCE_PRECISION_HINT").get_type_name() == expected_type
