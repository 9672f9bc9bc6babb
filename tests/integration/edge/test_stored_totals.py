"""`edge.run` with a released totals database: adoption, a changed line, and live files that a replay must keep."""

import json
import shutil

from testing.commands import invoke_checked, invoke_expect_failure
from testing.counting import write_counting_rig
from testing.golden import RELEASED_DIRECTORY


def test_run_adopts_local_totals_and_swaps_them_after_a_reversal(detection_model, tmp_path, monkeypatch):
    monkeypatch.setattr("edge.runtime.pipeline.run_live_loop", lambda *_: None)
    monkeypatch.setattr("edge.runtime.pipeline._reserve_decoder_cores", lambda: 1)
    (tmp_path / "site" / "totals").mkdir(parents=True)
    shutil.copyfile(RELEASED_DIRECTORY / "totals.sqlite", tmp_path / "site" / "totals" / "room.sqlite")

    def run_with_line(start, end, working_directory):
        rig = write_counting_rig(tmp_path, lines=[{"name": "middle", "start": start, "end": end}])
        options = ("--rig", rig, "--model", detection_model, "--output", "-")
        return invoke_checked("edge.run", *options, cwd=working_directory).stderr

    assert "Line middle: 2 in, 1 out." in run_with_line([0, 2], [5, 2], tmp_path / "site")
    assert "Line middle: 1 in, 2 out." in run_with_line([5, 2], [0, 2], tmp_path)


def test_replay_keeps_a_live_events_file(detection_site, detection_model, tmp_path):
    path = tmp_path / "events.jsonl"
    content = json.dumps({"schema": 1, "rig": "room", "time": 1798903841.937, "line": "door", "direction": "in"})
    path.write_text(content)
    options = ("--rig", detection_site.rig, "--model", detection_model, "--replay", detection_site.test_recording)
    stderr = invoke_expect_failure("edge.run", *options, "--output", "-", "--events", path)
    assert "contains the results of a live run" in stderr
    assert path.read_text() == content
