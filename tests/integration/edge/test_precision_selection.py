"""The automatic choice of precision on real engines. Durations are scripted, so no result depends on the load."""

import shutil

import pytest

from edge.enums import Precision
from edge.errors import FewviewError
from edge.inference.model_directory import ModelDirectory
from edge.inference.openvino_backend import OpenVinoBackend
from edge.runtime import engine_selection
from edge.runtime.engine_cache import open_engine
from testing.commands import invoke_checked
from testing.golden import RELEASED_DIRECTORY


@pytest.fixture(autouse=True)
def _automatic_precision(monkeypatch):
    monkeypatch.delenv("FEWVIEW_PRECISION", raising=False)


@pytest.fixture
def model(detection_model, tmp_path):
    """A model whose engines are built, but have not been compared."""
    ignore_choice = shutil.ignore_patterns("choice-*")
    return ModelDirectory.open(shutil.copytree(detection_model, tmp_path / "room", ignore=ignore_choice))


@pytest.fixture
def speedups(monkeypatch):
    """A list that each timing removes its result from: first FP16's speedup, then INT8's."""
    speedups = []

    def measure_scripted_durations(functions):
        for function in functions:
            function()
        return [1, speedups.pop(0)]

    monkeypatch.setattr(engine_selection, "measure_min_durations", measure_scripted_durations)
    return speedups


@pytest.fixture
def failed_builds(model, monkeypatch):
    """The INT8 graphs whose compilation was attempted. Each attempt fails."""
    failed_builds = []
    compile_graph = OpenVinoBackend.compile_graph

    def compile_unless_quantized(self, graph):
        if b"QuantizeLinear" in graph:
            failed_builds.append(graph)
            raise RuntimeError("out of memory")
        return compile_graph(self, graph)

    shutil.rmtree(next(model.path.glob("engines/int8-*")))
    monkeypatch.setattr(OpenVinoBackend, "compile_graph", compile_unless_quantized)
    return failed_builds


def load_engine_name(model, precision=None):
    engine, engine_name = open_engine(model, precision)
    engine.close()
    return engine_name


@pytest.mark.parametrize(
    ("fp16_speedup", "int8_speedup", "expected"), [(1.1, 1.1, "fp32"), (2, 1.1, "fp16"), (1, 2, "int8")]
)
def test_lower_precision_must_be_faster_and_the_choice_persists(model, speedups, fp16_speedup, int8_speedup, expected):
    speedups += [fp16_speedup, int8_speedup]
    assert load_engine_name(model) == f"OpenVINO {expected}"
    assert speedups == []
    assert load_engine_name(model) == f"OpenVINO {expected}"


@pytest.mark.parametrize("counts", [(3, 100), (0, 0)], ids=["other people", "no people"])
def test_faster_precision_must_find_the_same_people(model, speedups, monkeypatch, counts):
    monkeypatch.setattr(engine_selection, "count_mismatches", lambda *_: counts)
    speedups += [1, 3]
    assert load_engine_name(model) == "OpenVINO fp32"


def test_build_engines_makes_the_choice_for_a_classifier(speedups, tmp_path):
    model_path = shutil.copytree(RELEASED_DIRECTORY / "classification_model", tmp_path / "model")
    speedups += [1, 2]
    report = invoke_checked("export.build_engines", "--model", model_path).stdout
    assert "int8 is 2.00 times as fast as fp32" in report
    assert "edge.run will use int8." in report
    assert load_engine_name(ModelDirectory.open(model_path)) == "OpenVINO int8"


def test_failed_build_is_repeated_only_by_build_engines(model, speedups, failed_builds):
    speedups.append(1)
    assert [load_engine_name(model) for _ in range(2)] == ["OpenVINO fp32"] * 2
    assert len(failed_builds) == 1
    assert "int8: REJECTED; out of memory" in invoke_checked("export.build_engines", "--model", model.path).stdout
    assert len(failed_builds) == 2


def test_failed_build_is_repeated_if_no_other_engine_can_run(model, failed_builds, monkeypatch):
    with pytest.raises(FewviewError, match="No engine matches"):
        load_engine_name(model, Precision.INT8)
    monkeypatch.undo()
    assert load_engine_name(model, Precision.INT8) == "OpenVINO int8"


def test_environment_sets_the_default_precision(model, monkeypatch):
    monkeypatch.setenv("FEWVIEW_PRECISION", "fp16")
    assert load_engine_name(model) == "OpenVINO fp16"
    assert load_engine_name(model, Precision.FP32) == "OpenVINO fp32"
    monkeypatch.setenv("FEWVIEW_PRECISION", "half")
    with pytest.raises(FewviewError, match="FEWVIEW_PRECISION must be"):
        load_engine_name(model)
