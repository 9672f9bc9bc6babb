"""Simulates a full disk and an unreachable server for a subprocess, and traces its network system calls."""

import errno
import os
import re
import resource
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from testing.servers import HOST

FILE_SIZE_ERROR = os.strerror(errno.EFBIG)


def limit_file_size(max_bytes: int) -> dict[str, Any]:
    """Return `run_command` options with which writing a file beyond `max_bytes` fails with `FILE_SIZE_ERROR`."""
    return {
        "preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, max_bytes)),
        "env": {"PYTHONDONTWRITEBYTECODE": "1"},
    }


@contextmanager
def reserve_closed_port() -> Iterator[int]:
    """Yield a loopback port that is bound but not listening, so that every connection to it is refused."""
    with socket.socket() as reservation:
        reservation.bind((HOST, 0))
        yield reservation.getsockname()[1]


class NetworkTrace:
    """Records, with strace, the addresses that commands connect or send to.

    Attributes:
        prefix: The wrapper to put before a command line.
        env: Variables for the command. They hide the CI environment, in which libraries disable their telemetry.
    """

    def __init__(self, directory: Path) -> None:
        self._path = directory / "system-calls.log"
        system_calls = "trace=connect,sendto,sendmsg,sendmmsg,getsockname"
        self.prefix = ["strace", "-D", "-f", "--seccomp-bpf", "-A", "-e", system_calls, "-o", str(self._path)]
        self.env = {"HOME": str(directory), "CI": "", "GITHUB_ACTIONS": "", "HF_HUB_OFFLINE": "0"}

    def read_peer_addresses(self) -> set[tuple[str, int]]:
        """Return every (host, port) contacted, except a process's own ports, through which paho wakes its thread."""
        local_addresses: set[tuple[str, int]] = set()
        contacted_addresses: set[tuple[str, int]] = set()
        for line in self._path.read_text().splitlines():
            addresses = local_addresses if "getsockname" in line else contacted_addresses
            for port, host in re.findall(r'sin6?_port=htons\((\d+)\).*?"([^"]+)"', line):
                addresses.add((host, int(port)))
        return contacted_addresses - local_addresses
