"""The directory of data that must persist between runs, whatever the working directory."""

import os
from pathlib import Path


def get_state_directory() -> Path:
    """Return systemd's $STATE_DIRECTORY, else $XDG_STATE_HOME/fewview, else ~/.local/state/fewview.

    The directory may not exist yet. Relative paths in the variables are ignored, as the XDG specification requires.
    """
    # systemd separates the directories of a unit that has several with colons.
    service_directory = Path(os.environ.get("STATE_DIRECTORY", "").split(":")[0])
    if service_directory.is_absolute():
        return service_directory
    state_home = Path(os.environ.get("XDG_STATE_HOME", ""))
    return (state_home if state_home.is_absolute() else Path.home() / ".local" / "state") / "fewview"
