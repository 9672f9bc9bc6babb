"""File operations that protect existing data."""

import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from edge.errors import FewviewError

# Modes of a new file, before the umask is applied.
DEFAULT_MODE = 0o666
PRIVATE_MODE = 0o600


def open_for_writing(path: Path, is_private: bool) -> BinaryIO:
    """Create or truncate `path`. If `is_private`, a new file is accessible only to its owner."""
    mode = PRIVATE_MODE if is_private else DEFAULT_MODE
    return open(path, "wb", opener=lambda name, flags: os.open(name, flags, mode))


def write_atomic(path: Path, content: bytes, is_private: bool = False) -> None:
    """Write `content` to `path` atomically, creating parent directories.

    An existing file keeps its owner, group and mode. If this process may write it but may not assign its ownership to
    another file, it is overwritten in place, after a temporary copy has shown that the disk has enough space.

    Args:
        is_private: If True, a new file is accessible only to its owner. Use it for secrets and images of people.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{path.name}.{os.getpid()}.partial")
    is_replacement = path.exists()
    try:
        temporary_path.unlink(missing_ok=True)  # A stale file would keep its mode.
        with open_for_writing(temporary_path, is_private or is_replacement) as file:
            is_ownership_kept = not is_replacement or _copy_permissions(path, temporary_path)
            _write_durably(file, content)
        if is_ownership_kept or not os.access(path, os.W_OK):
            temporary_path.replace(path)
        else:
            temporary_path.unlink()
            with path.open("r+b") as file:
                _write_durably(file, content)
    finally:
        temporary_path.unlink(missing_ok=True)


def _write_durably(file: BinaryIO, content: bytes) -> None:
    file.write(content)
    file.truncate()
    file.flush()
    os.fsync(file.fileno())


def _copy_permissions(source_path: Path, target_path: Path) -> bool:
    """Copy the group, owner, mode and ACL. Return False if this process may not assign that group or owner."""
    source_status = source_path.stat()
    with suppress(OSError):
        os.chown(target_path, -1, source_status.st_gid)
        os.chown(target_path, source_status.st_uid, -1)
    shutil.copystat(source_path, target_path)
    target_status = target_path.stat()
    return (target_status.st_uid, target_status.st_gid) == (source_status.st_uid, source_status.st_gid)


def list_visible_entries(directory: Path) -> list[Path]:
    """Return the sorted entries of `directory`, excluding dotfiles and macOS archive metadata."""
    return sorted(path for path in directory.iterdir() if not path.name.startswith((".", "__MACOSX")))


def require_empty_directory(directory: Path) -> None:
    """Raise `FewviewError` unless `directory` is empty or does not exist."""
    if directory.exists() and (directory.is_file() or any(directory.iterdir())):
        raise FewviewError(f"{directory} is not empty. Choose a new directory, or remove this one.")
