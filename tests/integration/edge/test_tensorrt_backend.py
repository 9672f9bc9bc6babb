"""The TensorRT backend and the engine cache, on a fake GPU."""

import inspect
import json
import os
import re
import sys
from pathlib import Path

import numpy as np
import pytest

from edge.datasets.recording import Recording
from edge.enums import Precision
from edge.errors import FewviewError
from edge.inference.backends import create_backend
from edge.inference.detector import Detector, create_zero_tensors
from edge.inference.model_directory import ModelDirectory
from edge.runtime.engine_cache import EngineCache, open_engine
from edge.runtime.engine_validation import run_inference
from edge.selection.detection_loop import DetectionLoop
from edge.selection.loop import SelectionConfig
from testing.fake_cuda import FakeGpu, create_fake_cuda
from testing.fake_tensorrt import create_fake_tensorrt
from testing.tensorrt_rtx import build_with_tensorrt_rtx

GRAPH_COUNT = 3


@pytest.fixture
def gpu():
    """A fake GPU on which the test must release everything, in the right order."""
    gpu = FakeGpu()
    yield gpu
    assert gpu.destructor_errors == []
    assert gpu.context_stack == []
    assert gpu.memory == {}
    assert set(gpu.live_object_counts.values()) == {0}


@pytest.fixture
def install_tensorrt(gpu, monkeypatch):
    def install_modules(version="10.3.0", device_name="Fake"):
        monkeypatch.setitem(sys.modules, "tensorrt", create_fake_tensorrt(gpu, version))
        monkeypatch.setitem(sys.modules, "pycuda.driver", create_fake_cuda(gpu, device_name))

    return install_modules


@pytest.fixture
def model(detection_model_copy):
    return ModelDirectory.open(detection_model_copy)


@pytest.fixture
def _automatic_precision(monkeypatch):
    """Select the precision automatically, on a GPU where each lower one is twice as fast."""
    monkeypatch.delenv("FEWVIEW_PRECISION")
    monkeypatch.setattr("edge.runtime.engine_selection.measure_min_durations", lambda _: [1, 2])


def load_engine_name(model):
    engine, engine_name = open_engine(model)
    engine.close()
    return engine_name


def matches_signature(parameter_names, signature):
    """Return True if `signature` starts with `parameter_names`, and its other parameters have defaults."""
    parameters = re.split(r", (?=\w+: )", signature[signature.index("(") + 1 : signature.rindex(") ->")])
    leading_names = [parameter.split(":")[0] for parameter in parameters[: len(parameter_names)]]
    has_defaults = all(" = " in parameter for parameter in parameters[len(parameter_names) :])
    return leading_names == parameter_names and has_defaults


def test_real_parser_errors_are_raised():
    with pytest.raises(RuntimeError, match="cannot parse"):
        build_with_tensorrt_rtx(b"not a graph")


def test_fake_has_only_members_of_every_supported_tensorrt_version():
    if "FEWVIEW_TENSORRT_API" not in os.environ:
        pytest.skip("FEWVIEW_TENSORRT_API is not set")
    listing_paths = sorted(Path(os.environ["FEWVIEW_TENSORRT_API"]).glob("*.json"))
    assert len(listing_paths) >= 3
    public_members = [
        (class_name, member_name, member)
        for class_name, cls in vars(create_fake_tensorrt(FakeGpu())).items()
        if inspect.isclass(cls)
        for member_name, member in getattr(cls, "__members__", vars(cls)).items()
        if not member_name.startswith("_")
    ]
    assert len(public_members) >= 10
    for listing_path in listing_paths:
        api = json.loads(listing_path.read_text())
        for class_name, member_name, member in public_members:
            description = f"{listing_path.name}: {class_name}.{member_name}"
            assert member_name in api[class_name], description
            if inspect.isfunction(member):
                parameter_names = list(inspect.signature(member).parameters)
                overloads = api[class_name][member_name]
                assert any(matches_signature(parameter_names, overload) for overload in overloads), description


@pytest.mark.parametrize("version", ["10.3.0", "11.4.0.106"])
def test_outputs_match_openvino(model, install_tensorrt, version):
    with open_engine(model, Precision.FP16)[0] as engine:
        expected = run_inference(engine, model)
    install_tensorrt(version)
    engine, engine_name = open_engine(model, Precision.FP16)
    with engine:
        actual = run_inference(engine, model)
    assert engine_name == "TensorRT fp16"
    assert np.allclose(actual.arrays["maps"], expected.arrays["maps"], atol=1e-4)
    assert np.allclose(actual.arrays["values"], expected.arrays["values"], atol=1e-4)


def test_features_and_recurrent_state_stay_on_the_device(detection_site, model, install_tensorrt, gpu):
    install_tensorrt()
    manifest = model.manifest
    byte_counts = {name: tensor.nbytes for name, tensor in create_zero_tensors(manifest.layout, 3).items()}
    bytes_per_view = byte_counts["frame"] + byte_counts["context"] + byte_counts["values"]
    with open_engine(model)[0] as engine:
        detector = Detector(engine, manifest, manifest.cameras, manifest.layout.grid.floor)
        loop = DetectionLoop(detector, SelectionConfig(2))
        gpu.transferred_bytes = 0
        gpu.synchronization_count = 0
        loop.run_tick(Recording(detection_site.test_recording, manifest.cameras).get_frame_set(0))
        assert gpu.transferred_bytes == 2 * bytes_per_view + byte_counts["elapsed_s"] + byte_counts["maps"]
        assert gpu.synchronization_count == 3


def test_engines_are_rebuilt_for_another_version_or_device(model, install_tensorrt, gpu):
    build_counts = []
    for version, device_name in [("10.3.0", "Orin"), ("10.3.0", "Orin"), ("10.16.1", "Orin"), ("10.16.1", "Thor")]:
        install_tensorrt(version, device_name)
        assert load_engine_name(model) == "TensorRT int8"
        build_counts.append(gpu.build_count)
    assert build_counts == [GRAPH_COUNT, GRAPH_COUNT, 2 * GRAPH_COUNT, 3 * GRAPH_COUNT]


def test_corrupt_plan_is_rebuilt(model, install_tensorrt, gpu):
    install_tensorrt()
    load_engine_name(model)
    (plan_path,) = model.path.glob("engines/*/head.plan")
    plan_path.write_bytes(plan_path.read_bytes()[:-1])
    load_engine_name(model)
    assert gpu.build_count == 2 * GRAPH_COUNT


def test_cache_metadata_has_the_released_keys(model, install_tensorrt):
    install_tensorrt()
    load_engine_name(model)
    (metadata_path,) = model.path.glob("engines/*/receipt.json")
    metadata = json.loads(metadata_path.read_text())
    assert list(metadata) == ["identity", "verdict", "hashes"]
    assert list(metadata["verdict"]) == ["precision", "accepted", "text"]


@pytest.mark.parametrize(
    ("output_name", "corrupt_value"),
    [
        pytest.param("next_pool", lambda value: np.roll(value, 1, axis=-1), id="shifted pool"),
        pytest.param("next_state", lambda value: -value, id="negated state"),
        pytest.param("maps", lambda value: value * np.array([1, -1, -1])[:, None, None], id="negated offsets"),
        pytest.param("maps", lambda value: value * np.nan, id="NaN maps"),
    ],
)
@pytest.mark.usefixtures("_automatic_precision")
def test_mismatching_precision_is_rejected_for_the_next(model, install_tensorrt, gpu, output_name, corrupt_value):
    def corrupt_int8_output(graph, name, value):
        return corrupt_value(value) if name == output_name and b"QuantizeLinear" in graph else value

    install_tensorrt()
    gpu.transform_output = corrupt_int8_output
    assert load_engine_name(model) == "TensorRT fp16"
    assert list(EngineCache(model, Precision.INT8, create_backend()).directory.glob("*.plan")) == []


@pytest.mark.usefixtures("_automatic_precision")
def test_open_engine_fails_if_every_precision_mismatches(model, install_tensorrt, gpu):
    install_tensorrt()
    gpu.transform_output = lambda graph, name, value: -value if name == "values" else value
    with pytest.raises(FewviewError, match="No engine matches the trained network"):
        load_engine_name(model)
