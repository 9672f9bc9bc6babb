"""Tuning of glibc's allocator. With another C library, these functions do nothing."""

import ctypes

# Parameters of mallopt(3).
M_TRIM_THRESHOLD = -1
M_MMAP_THRESHOLD = -3
M_ARENA_MAX = -8

INT_MAX = 2**31 - 1


def use_single_arena() -> None:
    """Make all threads allocate from the main arena, since `trim_heap` cannot shrink per-thread arenas.

    Call this before any thread starts.
    """
    _call_libc("mallopt", M_ARENA_MAX, 1)


def trim_heap() -> None:
    """Return free heap memory to the kernel.

    The heap otherwise stays at its peak size, so the resident set would appear to grow with every camera fault.
    """
    _call_libc("malloc_trim", 0)


def retain_freed_memory() -> None:
    """Keep large freed blocks in the heap, since page-faulting them back in takes a quarter of a training step."""
    for parameter in (M_TRIM_THRESHOLD, M_MMAP_THRESHOLD):
        _call_libc("mallopt", parameter, INT_MAX)


def _call_libc(function_name: str, *arguments: int) -> None:
    if function := getattr(ctypes.CDLL(None), function_name, None):
        function(*arguments)
