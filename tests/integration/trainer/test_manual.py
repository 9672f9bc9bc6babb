"""The manual's commands, links and examples work."""

import importlib
import re
import runpy
from pathlib import Path

import pytest
import typer

from edge.cli import create_app
from edge.config.loading import load_rig
from testing.commands import invoke_checked
from testing.docs import DOCS_DIRECTORY, parse_commands, read_code_blocks
from testing.servers import Subscriber, create_mosquitto, wait_until

PAGES = sorted([*DOCS_DIRECTORY.parent.glob("*.md"), *DOCS_DIRECTORY.glob("*.md")])


@pytest.fixture(autouse=True)
def _use_fp32(monkeypatch):
    """A model trained for a few steps may fail INT8 validation."""
    monkeypatch.setenv("FEWVIEW_PRECISION", "fp32")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_parse(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for module_name, *arguments in parse_commands(page.read_text()):
        # Some options require an existing file or directory.
        for name in filter(re.compile(r"\w[\w.]*").fullmatch, arguments):
            if "." in name:
                Path(name).touch()
            else:
                Path(name).mkdir(exist_ok=True)
        module = importlib.import_module(module_name)
        main = getattr(module, "main", None) or importlib.import_module(f"{module_name}.__main__").main
        typer.main.get_command(create_app(main)).make_context(module_name, arguments)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_example_rig_files_load(tmp_path, monkeypatch):
    monkeypatch.setenv("DOOR_PASSWORD", "secret")
    (tmp_path / "hall.yaml").write_text(read_code_blocks("rig-file.md", "yaml")[0])
    (tmp_path / "bench.yaml").write_text(read_code_blocks("objects.md", "yaml")[0])
    assert load_rig(str(tmp_path / "hall.yaml")).camera_ids == ["door"]
    assert load_rig(str(tmp_path / "bench.yaml")).trigger.delay_s == 0.4


def test_detection_examples_run_in_order(tmp_path):
    overrides = {
        "edge.simulate": ["--seconds", 8, "--width", 180],
        "trainer.train": ["--preset", "tiny", "--steps", 12],
        "trainer.evaluate": ["--report-instants", 10],
    }
    for page_name in ("recordings.md", "training.md", "engines.md", "selection.md", "running.md"):
        for module_name, *arguments in parse_commands(read_code_blocks(page_name, "sh")[0]):
            is_live_run = module_name == "edge.run" and "--replay" not in arguments
            if not is_live_run:
                invoke_checked(module_name, *arguments, *overrides.get(module_name, []), cwd=tmp_path)
    assert (tmp_path / "people.jsonl").read_text().count("\n") == 40


def test_classification_tutorial_publishes_a_class_for_each_test_object(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("create_meshes.py").write_text(read_code_blocks("objects.md", "python")[0])
    runpy.run_path("create_meshes.py")
    overrides = {"trainer.render": ["--variants", 10], "trainer.train": ["--steps", 5]}
    with create_mosquitto(tmp_path) as broker, Subscriber(broker.port) as subscriber:
        env = {"MQTT_PORT": str(broker.port)}
        for module_name, *arguments in parse_commands(read_code_blocks("objects.md", "sh")[0]):
            invoke_checked(module_name, *arguments, *overrides.get(module_name, []), env=env)
        wait_until(lambda: len(subscriber.get_messages("/classes")) == 8, "8 class messages")
