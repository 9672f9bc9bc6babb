"""Totals files: finding, adopting, reading, backing up and resetting them, and rejecting unusable ones."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest

from edge.errors import FewviewError
from edge.outputs import totals_files
from edge.outputs.event_store import EventStore
from edge.outputs.messages import LineEvent
from edge.outputs.totals_files import adopt_totals_path
from edge.utils.state import get_state_directory
from testing.commands import invoke_checked, invoke_expect_failure
from testing.golden import RELEASED_DIRECTORY
from testing.rigs import create_detection_rig, write_rig

PAGE_SIZE = 4096
RELEASED_COUNTS = (2, 1, 4)  # In, out, and queued events.
CROSSING = LineEvent(id="1", rig="room", time=0, person=1, line="middle", direction="in")


@pytest.fixture
def path(tmp_path, monkeypatch):
    """A copy of the released database at ./totals/room.sqlite."""
    (tmp_path / "site #1?" / "totals").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "site #1?")
    return shutil.copyfile(RELEASED_DIRECTORY / "totals.sqlite", tmp_path / "site #1?" / "totals" / "room.sqlite")


def open_store(path):
    endpoints = {"middle": ((0, 0), (1, 0))}
    return closing(EventStore(path, ["middle", "door"], 5, should_queue_events=True, endpoints=endpoints))


def read_counts(path):
    with open_store(path) as store:
        totals = store.get_totals("middle")
        return totals.in_count, totals.out_count, store.pending_count


def run_totals_command(*arguments):
    return json.loads(invoke_checked("edge.totals", *arguments).stdout)


def copy_with_data_in_wal(source_path, destination_path):
    """Write the files that a killed run of the release leaves: a database without tables, and all data in its WAL."""
    with closing(sqlite3.connect(source_path)) as source:
        script = "\n".join(source.iterdump())
    running_path = destination_path.with_name("running.sqlite")
    with closing(sqlite3.connect(running_path)) as connection:
        connection.executescript(
            f"PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; {script} PRAGMA user_version = 1;"
        )
        for suffix in ("", "-wal"):
            shutil.copyfile(f"{running_path}{suffix}", f"{destination_path}{suffix}")
    assert destination_path.stat().st_size == PAGE_SIZE
    return destination_path


def test_default_database_is_independent_of_the_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert adopt_totals_path("room") == get_state_directory() / "totals" / "room.sqlite"


@pytest.mark.parametrize("is_data_in_wal", [False, True])
def test_adopted_database_is_found_from_any_directory(path, tmp_path, monkeypatch, is_data_in_wal):
    if is_data_in_wal:
        copy_with_data_in_wal(path, path)
    assert adopt_totals_path("room") == path
    monkeypatch.chdir(tmp_path)
    assert read_counts(adopt_totals_path("room")) == RELEASED_COUNTS
    monkeypatch.chdir(path.parents[1])
    assert read_counts(adopt_totals_path("room")) == RELEASED_COUNTS


@pytest.mark.parametrize("working_directory", [".", ".."])
def test_database_of_the_systemd_unit_is_used_directly(path, monkeypatch, working_directory):
    monkeypatch.setenv("STATE_DIRECTORY", str(path.parents[1]))
    monkeypatch.chdir(working_directory)
    assert adopt_totals_path("room") == path
    assert read_counts(path) == RELEASED_COUNTS


def test_unwritable_state_directory_does_not_prevent_using_the_local_database(path, monkeypatch, caplog):
    monkeypatch.setenv("XDG_STATE_HOME", str(path))
    assert adopt_totals_path("room") == path
    assert "Cannot link" in caplog.text


def test_two_default_databases_are_rejected(path):
    read_counts(get_state_directory() / "totals" / "room.sqlite")
    with pytest.raises(FewviewError, match="two totals databases"):
        adopt_totals_path("room")


def test_missing_adopted_database_is_rejected_until_it_is_adopted_again(path, tmp_path, monkeypatch):
    adopt_totals_path("room")
    monkeypatch.chdir(tmp_path)
    moved_directory = path.parents[1].rename(tmp_path / "moved")
    with pytest.raises(FewviewError, match="which does not exist"):
        read_counts(adopt_totals_path("room"))
    monkeypatch.chdir(moved_directory)
    adopt_totals_path("room")
    monkeypatch.chdir(tmp_path)
    assert read_counts(adopt_totals_path("room")) == RELEASED_COUNTS


@pytest.mark.parametrize(
    ("damage_content", "expected"),
    [
        (lambda _: b"", "is empty"),
        (lambda _: b"plain text " * 100, "file is not a database"),
        (lambda content: content[: 2 * PAGE_SIZE], "is damaged"),
        (lambda content: content[: 2 * PAGE_SIZE] + bytes(PAGE_SIZE) + content[3 * PAGE_SIZE :], "is damaged"),
        (lambda content: content.replace(b"middle", b"muddle", 1), "is damaged"),
    ],
    ids=["empty", "text", "truncated", "zeroed page", "changed name"],
)
def test_damaged_file_is_rejected_and_unchanged(path, damage_content, expected):
    content = damage_content(path.read_bytes())
    path.write_bytes(content)
    with pytest.raises(FewviewError, match=expected):
        open_store(path)
    assert path.read_bytes() == content


def test_copy_without_its_wal_is_rejected(path, tmp_path):
    copy_path = shutil.copy(copy_with_data_in_wal(path, path), tmp_path / "copy.sqlite")
    with pytest.raises(FewviewError, match=r"also copy copy\.sqlite-wal"):
        open_store(copy_path)


def test_wal_of_an_empty_or_deleted_file_is_kept_and_not_applied(path):
    wal_content = copy_with_data_in_wal(path, path).with_name("room.sqlite-wal").read_bytes()
    path.write_bytes(b"")
    with pytest.raises(FewviewError, match="is empty"):
        open_store(path)
    path.unlink()
    assert read_counts(path) == (0, 0, 0)
    assert path.with_name("room.sqlite-wal.orphaned").read_bytes() == wal_content


@pytest.mark.parametrize(("version", "expected"), [(2, "format version 2, expected 1"), (1, "no such table: totals")])
def test_database_of_another_format_is_rejected(tmp_path, version, expected):
    path = tmp_path / "other.sqlite"
    with closing(sqlite3.connect(path)) as database:
        database.executescript(f"CREATE TABLE other (value); PRAGMA user_version = {version};")
    with pytest.raises(FewviewError, match=expected):
        open_store(path)


def test_locked_database_is_rejected_under_any_path(path, tmp_path):
    link_path = tmp_path / "link"
    link_path.symlink_to(path)
    with open_store(path), pytest.raises(FewviewError, match="is locked by another process"):
        open_store(link_path)


def test_database_that_the_release_has_locked_is_rejected(path, monkeypatch):
    monkeypatch.setattr(totals_files, "LOCK_TIMEOUT_S", 0)
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript("PRAGMA locking_mode = EXCLUSIVE; UPDATE totals SET inwards = 3;")
        with pytest.raises(FewviewError, match="is locked by another process"):
            open_store(path)


def test_database_is_read_copied_and_backed_up_during_a_run(path, tmp_path):
    rig = write_rig(tmp_path / "rig.yaml", create_detection_rig())
    with open_store(path) as store:
        store.record_events([CROSSING])
        store.flush()
        printed_totals = run_totals_command("--rig", rig, "--backup", tmp_path / "backup")
        shutil.copy(path, tmp_path / "copy")
    assert printed_totals["middle"] == {"in": 3, "out": 1, "since": 1798903841.937, "unobserved_s": 0}
    assert read_counts(tmp_path / "backup") == (3, 1, 5)
    assert read_counts(tmp_path / "copy") == (3, 1, 5)


def test_open_read_transaction_does_not_block_commits(path):
    with open_store(path) as store, closing(sqlite3.connect(path)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM totals").fetchall()
        for _ in range(2):
            store.record_events([CROSSING])
            store.flush()
        assert run_totals_command("--totals", path)["middle"]["in"] == 4


def test_reset_restarts_one_line_and_keeps_the_other_lines_and_the_queue(path):
    with open_store(path) as store:
        store.record_events([CROSSING.model_copy(update={"line": "door"})])
        assert "stop that run first" in invoke_expect_failure("edge.totals", "--totals", path, "--reset", "door")
    totals = run_totals_command("--totals", path, "--reset", "door")
    assert totals["door"]["in"] == 0
    assert totals["door"]["since"] > 5
    assert read_counts(path) == (2, 1, 5)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ((), "Specify --rig or --totals"),
        (("--totals", "missing", "--reset", "middle"), "does not exist"),
        (("--totals", "totals/room.sqlite", "--reset", "exit"), "has no line 'exit'. Its lines are ['middle']"),
        (("--totals", "totals/room.sqlite", "--backup", "totals/room.sqlite"), "Choose a new file"),
    ],
)
def test_invalid_totals_options_are_rejected(path, arguments, expected):
    assert expected in invoke_expect_failure("edge.totals", *arguments)
    assert read_counts(path) == RELEASED_COUNTS
