import shutil

import pytest

from testing.golden import RELEASED_DIRECTORY


@pytest.fixture(scope="module")
def released_directory(tmp_path_factory):
    """A writable copy of the files that the release stored."""
    return shutil.copytree(RELEASED_DIRECTORY, tmp_path_factory.mktemp("golden") / "released")
