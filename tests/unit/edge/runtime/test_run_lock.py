"""A second live run of a rig is rejected if, and only if, it would deliver to the same destination."""

import uuid

import pytest

from edge.config.loading import load_rig
from edge.errors import FewviewError
from edge.runtime.run_lock import lock_destinations
from testing.commands import invoke_expect_failure
from testing.rigs import create_classification_rig, create_detection_rig, write_rig


@pytest.fixture
def lock_run(tmp_path, monkeypatch):
    """A function that returns the lock of a run. No connection is made to the broker."""
    monkeypatch.chdir(tmp_path)
    unique_name = uuid.uuid4().hex

    def create_lock(name=unique_name, host="127.0.0.1", port=1883, output=None, events=None, has_triggers=False):
        content = create_classification_rig() | {"name": name, "mqtt": {"host": host, "port": port}}
        if has_triggers:
            content["trigger"] = {}
        return lock_destinations(load_rig(write_rig(tmp_path / "rig.yaml", content)), output, events)

    return create_lock


@pytest.mark.parametrize(
    ("first_run", "second_run"),
    [
        ({}, {}),
        ({}, {"host": "localhost"}),
        ({}, {"output": "-", "has_triggers": True}),
        ({"output": "results"}, {"output": "./results"}),
        ({"events": "events"}, {"port": 1884, "events": "events"}),
    ],
)
def test_second_run_with_the_same_destination_is_rejected_until_the_first_ends(lock_run, first_run, second_run):
    with lock_run(**first_run), pytest.raises(FewviewError, match="is already running"), lock_run(**second_run):
        pass
    with lock_run(**second_run):
        pass


@pytest.mark.parametrize(
    ("first_run", "second_run"),
    [
        ({}, {"name": "another rig"}),
        ({}, {"port": 1884}),
        ({}, {"output": "-"}),
        ({"output": "-"}, {"output": "-"}),
        ({"output": "/dev/null"}, {"output": "/dev/null"}),
        ({"host": "embedded"}, {"host": "embedded"}),
    ],
)
def test_runs_with_different_destinations_coexist(lock_run, first_run, second_run):
    with lock_run(**first_run), lock_run(**second_run):
        pass


@pytest.mark.parametrize("create_rig", [create_detection_rig, create_classification_rig])
def test_command_rejects_a_second_run_before_it_opens_the_model(tmp_path, create_rig):
    rig = write_rig(tmp_path / "rig.yaml", create_rig())
    output_file = str(tmp_path / "results")
    with lock_destinations(load_rig(rig), output_file, None):
        stderr = invoke_expect_failure("edge.run", "--rig", rig, "--output", output_file, cwd=tmp_path)
    assert "is already running on this device" in stderr
