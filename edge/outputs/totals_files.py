"""The files of totals databases: their location, creation, validation and backup."""

import logging
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from edge.errors import FewviewError
from edge.utils.state import get_state_directory

logger = logging.getLogger(__name__)

TOTALS_DIRECTORY = Path("totals")
FORMAT_VERSION = 1
LOCK_TIMEOUT_S = 1
# Table and column names are part of the file format. `waiting` is the event queue, and `number` its row id.
REQUIRED_TABLES_SQL = """
CREATE TABLE totals (line TEXT PRIMARY KEY, inwards INTEGER, outwards INTEGER, since REAL);
CREATE TABLE waiting (number INTEGER PRIMARY KEY AUTOINCREMENT, topic TEXT, payload TEXT);
"""
RECOVERY_ADVICE = "Restore a backup, or move the file away to count from 0."


def find_totals_path(rig_name: str) -> Path:
    """Return the default database of a rig: ./totals/<rig_name>.sqlite if it exists, else that in the state directory.

    Raises:
        FewviewError: Both exist, and are different files.
    """
    local_path = _get_relative_path(rig_name).absolute()
    state_path = get_state_directory() / _get_relative_path(rig_name)
    if not local_path.exists():
        return state_path
    if state_path.exists() and not state_path.samefile(local_path):
        raise FewviewError(
            f"The rig has two totals databases, {local_path} and {state_path}. Move the obsolete one away, or select "
            "one with --totals. `python -m edge.totals --totals FILE` prints the totals of each."
        )
    return local_path


def adopt_totals_path(rig_name: str) -> Path:
    """Return `find_totals_path(rig_name)`, and link the state directory to it, so that any later run finds it.

    The file is neither moved nor copied: a service, a container volume or a backup job may depend on its path.
    """
    path = find_totals_path(rig_name)
    state_path = get_state_directory() / _get_relative_path(rig_name)
    if path.exists() and not state_path.exists():
        try:
            state_path.parent.mkdir(parents=True, exist_ok=True)
            if state_path.is_symlink():
                state_path.unlink()
            state_path.symlink_to(path.resolve())
        except OSError as error:
            logger.warning("Cannot link to %s (%s), so only runs in this working directory find it.", path, error)
        else:
            logger.info("Adopted %s: %s now links to it.", path, state_path)
    return path


def resolve_database_path(path: Path) -> Path:
    """Return the target of `path`. A dangling link raises `FewviewError`: the totals may be on an unmounted disk."""
    if path.is_symlink() and not path.exists():
        raise FewviewError(
            f"{path} links to {path.readlink()}, which does not exist. Restore that totals database, or delete "
            "the link to count from 0."
        )
    return path.resolve()


def create_database(path: Path) -> None:
    """Create a database without lines at `path`. This is atomic, so a file without tables always indicates damage."""
    _move_orphaned_wal(path)
    with _write_database_atomic(path) as connection:
        connection.executescript(f"BEGIN; {REQUIRED_TABLES_SQL} PRAGMA user_version = {FORMAT_VERSION}; COMMIT;")
    logger.info("Created the totals database %s. All lines count from 0.", path)


@contextmanager
def open_read_only(path: Path) -> Iterator[sqlite3.Connection]:
    """Validate and open a database, which a run may be writing. Neither the file nor its WAL is modified."""
    path = resolve_database_path(path)
    if not path.is_file():
        raise FewviewError(f"The totals database {path} does not exist or is not a file.")
    if not path.stat().st_size:  # SQLite would delete the WAL of an empty file.
        raise FewviewError(f"The totals database {path} is empty. {RECOVERY_ADVICE}")
    with (
        translate_errors(path),
        closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", timeout=LOCK_TIMEOUT_S, uri=True)) as connection,
    ):
        _validate_database(connection, path)
        yield connection


def validate_file(path: Path) -> None:
    """Raise `FewviewError` unless `path` is an intact totals database."""
    with open_read_only(path):
        pass


def back_up_database(path: Path, backup_path: Path) -> None:
    """Write a consistent snapshot of the database `path` to the new file `backup_path`."""
    if os.path.lexists(backup_path):
        raise FewviewError(f"{backup_path} exists. Choose a new file for --backup.")
    with open_read_only(path) as source, _write_database_atomic(backup_path) as destination:
        source.backup(destination)
        destination.execute("PRAGMA journal_mode = DELETE")  # A single file, which is readable on read-only media.


@contextmanager
def translate_errors(path: Path | None) -> Iterator[None]:
    """Raise SQLite errors as `FewviewError`."""
    try:
        yield
    except sqlite3.Error as error:
        if "locked" in str(error):
            raise FewviewError(describe_lock_conflict(path)) from None
        if type(error) is sqlite3.DatabaseError:  # SQLITE_CORRUPT and SQLITE_NOTADB; other codes have subclasses.
            raise FewviewError(f"The totals database {path} is damaged: {error}. {RECOVERY_ADVICE}") from None
        raise FewviewError(f"Cannot store or read the totals in {path}: {error}.") from None


def describe_lock_conflict(path: Path | None) -> str:
    """Return the error message for a database that another process is using."""
    return f"{path} is locked by another process. If the rig is already running, stop that run first."


def _get_relative_path(rig_name: str) -> Path:
    return TOTALS_DIRECTORY / f"{rig_name}.sqlite"


def _validate_database(connection: sqlite3.Connection, path: Path) -> None:
    if not connection.execute("SELECT * FROM sqlite_master").fetchone():
        raise FewviewError(
            f"The totals database {path} is empty. If it is a copy, also copy {path.name}-wal. {RECOVERY_ADVICE}"
        )
    (version,) = connection.execute("PRAGMA user_version").fetchone()
    if version != FORMAT_VERSION:
        raise FewviewError(
            f"{path} is not a supported totals database (format version {version}, expected {FORMAT_VERSION}). "
            "Choose another --totals."
        )
    (check_result,) = connection.execute("PRAGMA integrity_check(1)").fetchone()
    if check_result != "ok":
        raise sqlite3.DatabaseError(" ".join(check_result.split()))
    # These fail for another application's database that has the same version number.
    connection.execute("SELECT line, inwards, outwards, since FROM totals LIMIT 0")
    connection.execute("SELECT number, topic, payload FROM waiting LIMIT 0")


def _move_orphaned_wal(path: Path) -> None:
    """Rename the WAL of a deleted database, which SQLite would otherwise apply to a new database at `path`."""
    wal_path = path.with_name(f"{path.name}-wal")
    if wal_path.exists() and wal_path.stat().st_size:
        orphan_path = wal_path.replace(f"{wal_path}.orphaned")
        logger.warning("%s does not exist, so its write-ahead log was renamed to %s.", path, orphan_path.name)


@contextmanager
def _write_database_atomic(path: Path) -> Iterator[sqlite3.Connection]:
    """Yield a connection to a temporary database, and rename it to `path` on success."""
    temporary_path = path.with_name(f".{path.name}.{os.getpid()}.partial")
    temporary_path.unlink(missing_ok=True)
    try:
        with translate_errors(path), closing(sqlite3.connect(temporary_path)) as connection:
            yield connection
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
