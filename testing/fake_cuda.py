"""A fake `pycuda.driver` that enforces the rules of a real GPU.

Device memory is reachable only through addresses. Copies are queued, and run only when the stream is synchronized,
so they read host memory as it is at that time.
"""

import itertools
import threading
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np


class FakeGpu:
    """The state that the fake `pycuda.driver` and `tensorrt` modules share, with counters for tests to inspect."""

    def __init__(self) -> None:
        self.memory: dict[int, np.ndarray] = {}  # bytes by address
        self.pinned_arrays: list[np.ndarray] = []
        self.stream_queues: dict[int, list[Callable[[], None]]] = {}  # by stream handle
        self.transferred_bytes = 0
        self.synchronization_count = 0
        self.build_count = 0
        self.live_object_counts = {"runtime": 0, "engine": 0, "execution_context": 0}
        self.destructor_errors: list[str] = []  # collected, since a destructor cannot raise
        # (graph, output_name, value) -> the value that is written; tests replace it to corrupt outputs
        self.transform_output: Callable[[bytes, str, np.ndarray], np.ndarray] = lambda graph, name, value: value
        self._context_stacks: dict[int, list[object]] = {}

    @property
    def context_stack(self) -> list[object]:
        """The CUDA contexts of the calling thread."""
        return self._context_stacks.setdefault(threading.get_ident(), [])

    @property
    def has_queued_work(self) -> bool:
        return any(self.stream_queues.values())

    def require_context(self) -> None:
        """Assert that a CUDA context is current."""
        assert self.context_stack, "no CUDA context is current on this thread"

    def record_destruction(self, object_type: str, dependent_count: int = 0) -> None:
        """Count the destruction of a TensorRT object, of whose dependents `dependent_count` exist. That must be 0."""
        self.live_object_counts[object_type] -= 1
        if not self.context_stack or dependent_count or self.has_queued_work:
            self.destructor_errors.append(
                f"{object_type} destroyed without a context, before its dependents, or while work is queued"
            )


def create_fake_cuda(gpu: FakeGpu, device_name: str = "Fake") -> SimpleNamespace:
    """Return a substitute for the module `pycuda.driver`."""
    addresses = itertools.count(0x1000, 0x1000)

    class Context:
        def push(self) -> None:
            gpu.context_stack.append(self)

        @staticmethod
        def pop() -> None:
            gpu.context_stack.pop()

    class Allocation:
        def __init__(self, size: int) -> None:
            gpu.require_context()
            self.address = next(addresses)
            gpu.memory[self.address] = np.full(size, 0xFF, np.uint8)  # uninitialized memory reads as NaN

        def __int__(self) -> int:
            return self.address

        def free(self) -> None:
            gpu.require_context()
            assert not gpu.has_queued_work, "memory was freed while work is queued"
            del gpu.memory[self.address]

    class Stream:
        def __init__(self) -> None:
            gpu.require_context()
            self.handle = next(addresses)
            self.queue = gpu.stream_queues.setdefault(self.handle, [])

        def synchronize(self) -> None:
            gpu.require_context()
            gpu.synchronization_count += 1
            while self.queue:
                self.queue.pop(0)()

    def allocate_pinned_array(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
        gpu.require_context()
        gpu.pinned_arrays.append(np.empty(shape, dtype))
        return gpu.pinned_arrays[-1]

    def enqueue_copy(allocation: Allocation, host_array: np.ndarray, stream: Stream, is_upload: bool) -> None:
        gpu.require_context()
        assert any(host_array is array for array in gpu.pinned_arrays), "an asynchronous copy needs page-locked memory"
        device_bytes = gpu.memory[int(allocation)]
        host_bytes = host_array.reshape(-1).view(np.uint8)
        destination, source = (device_bytes, host_bytes) if is_upload else (host_bytes, device_bytes)
        gpu.transferred_bytes += host_array.nbytes
        stream.queue.append(lambda: np.copyto(destination, source))

    return SimpleNamespace(
        Error=type("Error", (Exception,), {}),
        init=lambda: None,
        get_driver_version=lambda: 12060,
        Device=lambda _: SimpleNamespace(
            name=lambda: device_name, compute_capability=lambda: (8, 7), retain_primary_context=Context
        ),
        Stream=Stream,
        mem_alloc=Allocation,
        pagelocked_empty=allocate_pinned_array,
        memcpy_htod_async=lambda dest, src, stream: enqueue_copy(dest, src, stream, is_upload=True),
        memcpy_dtoh_async=lambda dest, src, stream: enqueue_copy(src, dest, stream, is_upload=False),
    )
