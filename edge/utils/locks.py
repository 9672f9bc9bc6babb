"""Locks between processes. The kernel releases them when their process ends, so none is ever stale."""

import errno
import fcntl
import hashlib
import os
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from edge.errors import FewviewError


def lock_descriptor(file_descriptor: int, conflict_message: str, is_shared: bool = False) -> None:
    """Lock an open file until it is closed, or raise `FewviewError(conflict_message)` if another lock conflicts."""
    try:
        fcntl.flock(file_descriptor, (fcntl.LOCK_SH if is_shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        raise FewviewError(conflict_message) from None


@contextmanager
def lock_file(path: Path, conflict_message: str) -> Iterator[None]:
    """Hold an exclusive lock on `path`, creating it if necessary, or raise `FewviewError(conflict_message)`."""
    # Read-only, so that a lock file that another user created is usable.
    file_descriptor = os.open(path, os.O_RDONLY | os.O_CREAT, 0o644)
    try:
        lock_descriptor(file_descriptor, conflict_message)
        yield
    finally:
        os.close(file_descriptor)


@contextmanager
def lock_name(name: str, conflict_message: str) -> Iterator[None]:
    """Hold an exclusive lock on `name` among all users of this device, or raise `FewviewError(conflict_message)`.

    The lock is an abstract socket address, because a sandboxed service shares no writable directory with other users.
    The socket accepts no connections. Only Linux has such addresses; elsewhere, nothing is locked.
    """
    with socket.socket(socket.AF_UNIX) as lock_socket:
        if sys.platform == "linux":
            try:
                lock_socket.bind(f"\0fewview/{hashlib.sha256(os.fsencode(name)).hexdigest()}")
            except OSError as error:
                if error.errno == errno.EADDRINUSE:
                    raise FewviewError(conflict_message) from None
                raise
        yield
