"""The JSON Lines output: one message per line, in a file or on standard output."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from edge.errors import FewviewError
from edge.outputs.base import Output
from edge.outputs.messages import Message
from edge.utils.locks import lock_descriptor
from edge.utils.stdout import STDOUT_TARGETS


class JsonLinesOutput(Output):
    """Writes each published message to `file`, and flushes it. State is not written."""

    def __init__(self, file: TextIO) -> None:
        self._file = file

    def publish(self, message: Message, reliable: bool = False) -> None:
        print(message.to_json(), file=self._file, flush=True)


@contextmanager
def open_json_lines(target: str, append: bool) -> Iterator[JsonLinesOutput]:
    """Open the file `target`, or standard output if it is "-".

    Args:
        target: The path of the file.
        append: True for a live run, which may share the file with other live runs. False for a replay, which truncates
            the file, or raises `FewviewError` if it is in use or contains live results.
    """
    if target in STDOUT_TARGETS:
        yield JsonLinesOutput(sys.stdout)
        return
    path = Path(target)
    with path.open("a", encoding="utf-8") as file:
        if path.is_file():  # Not a pipe or a device.
            conflict_message = f"Another run is writing to {path}. Choose another file."
            lock_descriptor(file.fileno(), conflict_message, is_shared=append)
            if append:
                _terminate_last_line(path)
            else:
                _require_no_live_messages(path)
                os.ftruncate(file.fileno(), 0)
        yield JsonLinesOutput(file)


def _require_no_live_messages(path: Path) -> None:
    with path.open("rb") as file:
        if any(map(_is_live_message, file)):
            raise FewviewError(
                f"{path} contains the results of a live run, which a replay would overwrite. Choose another file."
            )


def _is_live_message(line: bytes) -> bool:
    """Return True if `line` is a result or an event without `instant`, which every message of a replay has."""
    try:
        message = json.loads(line)
    except ValueError:
        return False
    return isinstance(message, dict) and "rig" in message and "instant" not in message


def _terminate_last_line(path: Path) -> None:
    """Append a newline if a full disk or a power failure truncated the last line, so that the next line is valid."""
    with path.open("r+b") as file:
        file.seek(max(path.stat().st_size - 1, 0))
        if file.read(1) not in (b"", b"\n"):
            file.write(b"\n")
