"""A replay never destroys the results of a live run."""

import pytest

from edge.errors import FewviewError
from edge.outputs.json_lines import open_json_lines
from edge.outputs.messages import Envelope, LineEvent

LIVE_RESULT = Envelope.create("hall", 0, 1, 0)
LIVE_EVENT = LineEvent(id="1", rig="hall", time=0, person=1, line="door", direction="in")
REPLAY_RESULT = Envelope.create("hall", 0, 1, 0, instant=0)


def write_message(path, message, append):
    with open_json_lines(str(path), append) as output:
        output.publish(message)


@pytest.mark.parametrize("live_message", [LIVE_RESULT, LIVE_EVENT])
def test_replay_rejects_a_file_with_live_messages_at_any_position(tmp_path, live_message):
    path = tmp_path / "results"
    content = f'{REPLAY_RESULT.to_json()}\n{{"trunc\n{live_message.to_json()}\n{REPLAY_RESULT.to_json()}\n'
    path.write_text(content)
    with pytest.raises(FewviewError, match="contains the results of a live run"):
        write_message(path, REPLAY_RESULT, append=False)
    assert path.read_text() == content


@pytest.mark.parametrize("is_first_run_live", [True, False])
def test_replay_and_live_run_cannot_share_an_empty_file(tmp_path, is_first_run_live):
    path = tmp_path / "results"
    with open_json_lines(str(path), is_first_run_live), pytest.raises(FewviewError, match="Another run is writing"):
        write_message(path, REPLAY_RESULT, append=not is_first_run_live)


@pytest.mark.parametrize("content", [REPLAY_RESULT.to_json().encode() + b"\n", b"\xff text\n3\n"])
def test_replay_overwrites_other_content(tmp_path, content):
    path = tmp_path / "results"
    path.write_bytes(content * 3)
    write_message(path, REPLAY_RESULT, append=False)
    assert path.read_text() == REPLAY_RESULT.to_json() + "\n"


def test_live_runs_append_to_a_shared_file(tmp_path):
    path = tmp_path / "results"
    with open_json_lines(str(path), append=True) as output:
        write_message(path, LIVE_EVENT, append=True)
        output.publish(LIVE_RESULT)
    assert path.read_text().splitlines() == [LIVE_EVENT.to_json(), LIVE_RESULT.to_json()]


def test_device_is_neither_locked_nor_truncated():
    with open_json_lines("/dev/null", append=True):
        write_message("/dev/null", REPLAY_RESULT, append=False)
