"""Keeps the output of native libraries out of the messages on standard output."""

import os
import sys

STDOUT_TARGETS = ("-", "/dev/stdout", "/dev/fd/1", "/proc/self/fd/1")
STDOUT_DESCRIPTOR = 1
STDERR_DESCRIPTOR = 2


def reserve_stdout() -> None:
    """Move `sys.stdout` to a private file descriptor, and redirect descriptor 1 to standard error.

    Native libraries, such as NVIDIA's video decoder, print to descriptor 1. The redirection is permanent, because the C
    library flushes its buffer at exit. Call this before any output. Nothing is done if `sys.stdout` has
    already been replaced.
    """
    if sys.stdout is not sys.__stdout__:
        return
    sys.stdout = os.fdopen(os.dup(STDOUT_DESCRIPTOR), "w", encoding="utf-8", closefd=False)
    os.dup2(STDERR_DESCRIPTOR, STDOUT_DESCRIPTOR)
