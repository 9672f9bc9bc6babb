"""Fixtures of all test tiers. None of them trains: the models are frozen in tests/data/released."""

import importlib.util
import os
import shutil
import uuid
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from subprocess import Popen
from typing import NamedTuple

import pytest
from hypothesis import settings

from edge.inference.model_directory import ModelDirectory
from testing.commands import invoke_checked, start_command
from testing.golden import RELEASED_DIRECTORY
from testing.live_cameras import LiveRecording
from testing.rigs import IMAGE_SIZE, create_classification_rig, create_detection_rig, write_rig
from testing.servers import Server, Subscriber, create_mediamtx, create_mosquitto

HAS_TRAINER = importlib.util.find_spec("torch") is not None

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

if not HAS_TRAINER:
    collect_ignore_glob = ["*/trainer", "*/export", "*/test_*trainer*.py", "*/test_*page*.py"]


def pytest_runtest_setup(item):
    if item.get_closest_marker("trainer") and not HAS_TRAINER:
        pytest.skip("the trainer is not installed")
    if item.get_closest_marker("gstreamer") and "FEWVIEW_GSTREAMER" not in os.environ:
        pytest.skip("FEWVIEW_GSTREAMER is not set")


@pytest.fixture(scope="session", autouse=True)
def _isolated_environment(tmp_path_factory):
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        monkeypatch.setenv("HF_HUB_OFFLINE", "1")
        # The default precision depends on timing. Tests of that choice delete the variable.
        monkeypatch.setenv("FEWVIEW_PRECISION", "int8")
        for name in ("CAMERAS", "FEWVIEW_DEVICE", "MQTT_HOST", "MQTT_PORT", "STATE_DIRECTORY"):
            monkeypatch.delenv(name, raising=False)
        yield


@pytest.fixture(autouse=True)
def _isolated_state_directory(tmp_path_factory):
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.getbasetemp() / "test-state" / uuid.uuid4().hex))
        yield


@pytest.fixture(scope="session")
def public_data():
    if "FEWVIEW_DATA" not in os.environ:
        pytest.skip("FEWVIEW_DATA is not set")
    return Path(os.environ["FEWVIEW_DATA"]).resolve()


@dataclass(frozen=True)
class DetectionSite:
    rig: str
    train_recording: Path
    test_recording: Path


@pytest.fixture(scope="session")
def detection_site(tmp_path_factory):
    """The detection rig, with two simulated recordings of different people. The frozen model has seen neither."""
    directory = tmp_path_factory.mktemp("site")
    rig = write_rig(directory / "room.yaml", create_detection_rig())
    site = DetectionSite(rig, directory / "train", directory / "test")
    options = ("--rig", rig, "--width", IMAGE_SIZE[0], "--people", 7)
    invoke_checked("edge.simulate", *options, "--output", site.train_recording, "--seconds", 60)
    invoke_checked("edge.simulate", *options, "--output", site.test_recording, "--seconds", 6, "--fps", 10, "--seed", 1)
    return site


def copy_and_build_model(name, rig, destination):
    shutil.copytree(RELEASED_DIRECTORY / name, destination)
    invoke_checked("export.build_engines", "--rig", rig, "--model", destination)
    return destination


@pytest.fixture(scope="session")
def detection_model(detection_site, tmp_path_factory):
    """The frozen detection model, with its engines built."""
    return copy_and_build_model("detection_model", detection_site.rig, tmp_path_factory.mktemp("exported") / "room")


@pytest.fixture(scope="session")
def unexported_detection_model(tmp_path_factory):
    """The frozen detection model as training leaves it, without graphs."""
    directory = tmp_path_factory.mktemp("unexported") / "room"
    exported_files = shutil.ignore_patterns("graphs", "reference.npz")
    shutil.copytree(RELEASED_DIRECTORY / "detection_model", directory, ignore=exported_files)
    manifest = ModelDirectory.open(directory).manifest
    hashes = {name: digest for name, digest in manifest.hashes.items() if (directory / name).exists()}
    ModelDirectory(directory, manifest.model_copy(update={"graphs": {}, "hashes": hashes})).save_manifest()
    return directory


@pytest.fixture
def detection_model_copy(tmp_path):
    """A copy of the frozen detection model, without engines, for a test to modify."""
    return shutil.copytree(RELEASED_DIRECTORY / "detection_model", tmp_path / "models" / "room")


@dataclass(frozen=True)
class ClassificationSite:
    rig: str
    object_set: Path
    model: Path


@pytest.fixture(scope="session")
def classification_site(tmp_path_factory):
    """The classification rig, renders of three colored shapes, and the frozen model of them with its engines built."""
    trimesh = pytest.importorskip("trimesh")
    directory = tmp_path_factory.mktemp("classification")
    rig = write_rig(directory / "bench.yaml", create_classification_rig())
    meshes = {
        "ball": (trimesh.creation.icosphere(2), (220, 40, 40)),
        "brick": (trimesh.creation.box((2, 1, 0.8)), (40, 200, 60)),
        "cône, <b>": (trimesh.creation.cone(0.7, 2), (60, 80, 230)),
    }
    mesh_directory = directory / "cad"
    mesh_directory.mkdir()
    for label, (mesh, color) in meshes.items():
        mesh.visual.vertex_colors = color
        mesh.export(mesh_directory / f"{label}.ply")
    object_set = directory / "objects"
    options = ("--meshes", mesh_directory, "--output", object_set, "--variants", 80, "--size", 64)
    invoke_checked("trainer.render", "--rig", rig, *options)
    return ClassificationSite(rig, object_set, copy_and_build_model("classification_model", rig, directory / "model"))


class LiveRun(NamedTuple):
    cameras: LiveRecording
    subscriber: Subscriber
    process: Popen
    broker: Server


@pytest.fixture
def start_live_run(detection_site, detection_model, tmp_path):
    """A context manager factory: `edge.run` between an RTSP server and a broker, logging to `tmp_path / "log"`."""

    @contextmanager
    def start_run(*options, rig=None, credentials=None, env=None, prefix=(), **encoder_options):
        with ExitStack() as stack:
            rtsp_server = stack.enter_context(create_mediamtx(tmp_path, credentials))
            broker = stack.enter_context(create_mosquitto(tmp_path, credentials))
            recording = LiveRecording(detection_site.test_recording, rtsp_server.port, **encoder_options)
            cameras = stack.enter_context(recording)
            subscriber = stack.enter_context(Subscriber(broker.port, credentials))
            addresses = {"CAMERAS": cameras.base_url, "PORT": str(rtsp_server.port), "MQTT_PORT": str(broker.port)}
            log = stack.enter_context((tmp_path / "log").open("w"))
            arguments = ("--rig", rig or detection_site.rig, "--model", detection_model, *options)
            command = start_command(
                "edge.run", *arguments, env=addresses | (env or {}), prefix=prefix, cwd=tmp_path, stdout=log, stderr=log
            )
            yield LiveRun(cameras, subscriber, stack.enter_context(command), broker)

    return start_run
