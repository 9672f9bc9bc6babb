"""The modes and ownership of written files."""

import os
import stat

import numpy as np
import pytest

from edge.config.template import write_rig_template
from edge.imaging.image_io import write_image
from edge.recording.object_capture import write_object
from edge.utils.files import write_atomic

IMAGE = np.zeros((8, 8, 3), np.uint8)
OTHER_OWNERSHIP = (1234, 5678)  # user id and group id

requires_root = pytest.mark.skipif(os.geteuid() != 0, reason="Assigning a file to another user requires root.")


@pytest.fixture(autouse=True)
def permissive_umask():
    previous_umask = os.umask(0o022)
    yield
    os.umask(previous_umask)


@pytest.fixture
def other_users_file(tmp_path):
    path = tmp_path / "hall.yaml"
    path.write_bytes(b"original content")
    os.chown(path, *OTHER_OWNERSHIP)
    path.chmod(0o660)
    return path


def get_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def assert_saved_with_original_permissions(path):
    assert path.read_bytes() == b"new"
    assert (path.stat().st_uid, path.stat().st_gid) == OTHER_OWNERSHIP
    assert get_mode(path) == 0o660
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(
    ("write_file", "expected_mode"),
    [
        pytest.param(lambda directory: write_atomic(directory / "a.json", b""), 0o644, id="other data"),
        pytest.param(lambda directory: write_image(directory / "a.jpg", IMAGE), 0o600, id="image"),
        pytest.param(lambda directory: write_image(directory / "a.jpg", IMAGE, is_private=False), 0o644, id="render"),
        pytest.param(lambda directory: write_object(directory, "a", ["C1"], {"C1": IMAGE}), 0o600, id="capture"),
        pytest.param(lambda directory: write_rig_template(directory / "a.yaml", ["a.mp4"], False), 0o600, id="rig"),
    ],
)
def test_new_file_is_private_if_it_may_contain_people_or_secrets(tmp_path, write_file, expected_mode):
    write_file(tmp_path)
    assert [get_mode(path) for path in tmp_path.iterdir()] == [expected_mode]


def test_existing_private_file_keeps_its_mode(tmp_path):
    path = tmp_path / "a.jpg"
    path.touch(0o640)
    write_image(path, IMAGE)
    write_atomic(path, b"new", is_private=True)
    assert get_mode(path) == 0o640


@requires_root
def test_replacement_keeps_owner_group_and_mode(other_users_file):
    original_inode = other_users_file.stat().st_ino
    write_atomic(other_users_file, b"new")
    assert_saved_with_original_permissions(other_users_file)
    assert other_users_file.stat().st_ino != original_inode


@requires_root
def test_file_is_overwritten_in_place_if_its_ownership_cannot_be_assigned(other_users_file, monkeypatch):
    def deny_chown(*arguments):
        raise PermissionError

    monkeypatch.setattr(os, "chown", deny_chown)
    write_atomic(other_users_file, b"new")
    assert_saved_with_original_permissions(other_users_file)
