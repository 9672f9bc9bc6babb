"""The location of the state directory."""

from pathlib import Path

import pytest

from edge.utils.state import get_state_directory


@pytest.mark.parametrize(
    ("service_directory", "state_home", "expected"),
    [
        ("/var/lib/fewview", "/state", "/var/lib/fewview"),
        ("/var/lib/fewview:/var/lib/other", "", "/var/lib/fewview"),
        ("", "/state", "/state/fewview"),
        ("", "", "/home/user/.local/state/fewview"),
        ("relative", "relative", "/home/user/.local/state/fewview"),
    ],
)
def test_state_directory_follows_the_environment(monkeypatch, service_directory, state_home, expected):
    monkeypatch.setenv("HOME", "/home/user")
    monkeypatch.setenv("STATE_DIRECTORY", service_directory)
    monkeypatch.setenv("XDG_STATE_HOME", state_home)
    assert get_state_directory() == Path(expected)
