"""A process pool for rendering, whose workers never outlive the parent process."""

import multiprocessing
import os
import threading
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager


@contextmanager
def open_worker_pool() -> Iterator[ProcessPoolExecutor]:
    """Yield a pool with up to one single-threaded worker per core. An exception kills the workers."""
    # The workers inherit these. Mesa's and OpenBLAS's thread pools would oversubscribe the cores.
    os.environ.update(LP_NUM_THREADS="0", OPENBLAS_NUM_THREADS="1")
    pool = ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn"), initializer=_start_parent_watchdog)
    try:
        yield pool
    except BaseException:
        for worker in multiprocessing.active_children():  # Otherwise the shutdown would wait for the running tasks.
            worker.kill()
        raise
    finally:
        pool.shutdown(cancel_futures=True)


def _start_parent_watchdog() -> None:
    """Exit the worker when its parent exits. It would otherwise block forever if the parent is killed."""

    def wait_for_parent_exit() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=wait_for_parent_exit, daemon=True).start()
