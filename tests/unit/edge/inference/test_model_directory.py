import json
import re

import pytest

from edge.errors import FewviewError
from edge.inference.manifest import ClassificationManifest
from edge.inference.model_directory import BUNDLED_MODEL_DIRECTORY, MANIFEST_FILE, WEIGHTS_FILE, ModelDirectory
from testing.golden import RELEASED_DIRECTORY


@pytest.fixture
def manifest_content():
    return read_manifest_content(BUNDLED_MODEL_DIRECTORY)


def read_manifest_content(directory):
    """Return the manifest in `directory` without its checksum, as version 0.1.0 wrote manifests."""
    content = json.loads((directory / MANIFEST_FILE).read_text())
    content.pop("checksum", None)
    return content


def set_nested_key(content, key, value):
    *parent_keys, leaf_key = key.split(".")
    section = content
    for parent_key in parent_keys:
        section = section[int(parent_key) if parent_key.isdecimal() else parent_key]
    section[leaf_key] = value


def open_manifest(directory, content):
    (directory / MANIFEST_FILE).write_text(json.dumps(content))
    return ModelDirectory.open(directory)


def test_bundled_manifest_keeps_its_keys_and_gains_only_omitted_defaults(manifest_content, tmp_path):
    open_manifest(tmp_path, manifest_content).save_manifest()
    for calibration in manifest_content["cameras"].values():
        calibration.setdefault("ignore", [])
    assert read_manifest_content(tmp_path) == manifest_content


@pytest.mark.parametrize("name", ["detection_model", "classification_model"])
def test_released_manifest_gains_only_a_checksum_when_saved(name, tmp_path):
    path = RELEASED_DIRECTORY / name
    ModelDirectory(tmp_path, ModelDirectory.open(path).manifest).save_manifest()
    text, checksum_count = re.subn(r',\n "checksum": "\w{64}"', "", (tmp_path / MANIFEST_FILE).read_text())
    assert checksum_count == 1
    assert text == (path / MANIFEST_FILE).read_text()
    assert ModelDirectory.open(tmp_path).manifest == ModelDirectory.open(path).manifest


@pytest.mark.parametrize(
    ("key", "value"),
    [("threshold", 0.7), ("simulator_only", False), ("layout.grid.cell_m", 0.26), ("cameras.C1.tvec", [0, 0, 9])],
)
def test_edit_fails_the_checksum(tmp_path, key, value):
    content = json.loads((BUNDLED_MODEL_DIRECTORY / MANIFEST_FILE).read_text())
    open_manifest(tmp_path, content)  # Reformatting alone is accepted.
    set_nested_key(content, key, value)
    with pytest.raises(FewviewError, match="does not match its checksum"):
        open_manifest(tmp_path, content)


def test_reordered_cameras_fail_the_checksum(tmp_path):
    content = json.loads((BUNDLED_MODEL_DIRECTORY / MANIFEST_FILE).read_text())
    content["cameras"] = dict(reversed(content["cameras"].items()))
    with pytest.raises(FewviewError, match="does not match its checksum"):
        open_manifest(tmp_path, content)


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("detection_model", "threshold", 42),
        ("detection_model", "threshold", 0.99),
        ("detection_model", "threshold", 0),
        ("detection_model", "threshold", float("nan")),
        ("detection_model", "layout.heights_m", [0, 5.5, 1.1, 1.6]),
        ("detection_model", "fixed_sets", [["C9"]]),
        ("detection_model", "fixed_sets", [["C1"], ["C1", "C1"]]),
        ("classification_model", "classes", ["unknown"]),
        ("classification_model", "cameras", []),
        ("classification_model", "temperatures", [1, 1, 1, 0]),
        ("classification_model", "temperatures", [1]),
    ],
)
def test_invalid_value_is_rejected_by_name_without_a_checksum(tmp_path, name, key, value):
    content = read_manifest_content(RELEASED_DIRECTORY / name)
    set_nested_key(content, key, value)
    with pytest.raises(FewviewError, match=f"is invalid: .*'{key}"):
        open_manifest(tmp_path, content)


def test_missing_checksum_is_added(manifest_content, tmp_path):
    open_manifest(tmp_path, manifest_content).add_missing_checksum()
    assert "checksum" in json.loads((tmp_path / MANIFEST_FILE).read_text())


@pytest.mark.parametrize("key", ["gain", "layout.gain", "layout.grid.gain", "cameras.C1.gain", "validation.0.gain"])
def test_unknown_key_is_rejected_by_name(manifest_content, tmp_path, key):
    set_nested_key(manifest_content, key, 1)
    with pytest.raises(FewviewError, match=f"has the unknown key '{key}'"):
        open_manifest(tmp_path, manifest_content)


@pytest.mark.parametrize("version", [1, 3])
def test_unsupported_version_is_reported_before_unknown_keys(manifest_content, tmp_path, version):
    with pytest.raises(FewviewError, match=f"has format version {version}, but this fewview reads version 2"):
        open_manifest(tmp_path, manifest_content | {"version": version, "gain": 1})


@pytest.mark.parametrize("text", ["", "[]", "{}", '{"version": 2}', '{"version": 2, "task": "detection"}'])
def test_corrupt_manifest_is_rejected(tmp_path, text):
    (tmp_path / MANIFEST_FILE).write_text(text)
    with pytest.raises(FewviewError, match=r"manifest\.json is corrupt"):
        ModelDirectory.open(tmp_path)


def test_file_with_wrong_hash_is_rejected(manifest_content, tmp_path):
    (tmp_path / WEIGHTS_FILE).write_bytes(b"truncated")
    with pytest.raises(FewviewError, match=r"weights\.safetensors is missing or corrupt"):
        open_manifest(tmp_path, manifest_content).read_file(WEIGHTS_FILE)


def test_model_of_other_task_is_rejected():
    with pytest.raises(FewviewError, match="is a detection model, but the rig's task is classification"):
        ModelDirectory.open(BUNDLED_MODEL_DIRECTORY).require_task(ClassificationManifest)
