"""The rig file template."""

import pytest

from edge.config.loading import load_rig_or_draft
from edge.config.rig import ClassificationRig, DraftRig
from edge.config.template import write_rig_template
from edge.errors import FewviewError


@pytest.mark.parametrize(("is_classification", "expected_type"), [(False, DraftRig), (True, ClassificationRig)])
def test_template_loads_as_requested_rig_type(tmp_path, is_classification, expected_type):
    path = tmp_path / "hall.yaml"
    assert write_rig_template(path, ["a.mp4", "rtsp://door.example/a"], is_classification) == []
    assert isinstance(load_rig_or_draft(str(path)), expected_type)


@pytest.mark.parametrize(
    "url", ["rtsp://viewer:hunter2@door.example/a", "rtsp://door.example/user=admin&password=hunter2&channel=1"]
)
def test_password_is_replaced_by_variable(tmp_path, monkeypatch, url):
    path = tmp_path / "hall.yaml"
    assert write_rig_template(path, [url], is_classification=False) == ["C1_PASSWORD"]
    assert "hunter2" not in path.read_text()
    monkeypatch.setenv("C1_PASSWORD", "hunter2")
    assert load_rig_or_draft(str(path)).cameras[0].build_stream_url().get_secret_value() == url


def test_existing_file_is_not_overwritten(tmp_path):
    path = tmp_path / "hall.yaml"
    path.write_text("original")
    with pytest.raises(FewviewError, match="already exists"):
        write_rig_template(path, ["a.mp4"], is_classification=False)
    assert path.read_text() == "original"
