"""Graceful shutdown on SIGINT and SIGTERM."""

import os
import signal
import threading

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
HANDLER_TIMEOUT_S = 1.5
SIGNAL_EXIT_STATUS_BASE = 128  # The shell's convention: 128 plus the signal number.


def install_stop_handlers() -> None:
    """Make SIGTERM unwind the stack as SIGINT does, so that context managers release their resources.

    Python cannot run a signal handler during a long native call, such as an engine build. If the handler has not run
    within `HANDLER_TIMEOUT_S`, a watchdog thread exits the process immediately. Call this from the main thread.
    """
    handler_started = threading.Event()
    read_fd, write_fd = os.pipe()

    def raise_exit(signal_number: int, _frame: object) -> None:
        handler_started.set()
        if signal_number == signal.SIGINT:
            raise KeyboardInterrupt
        raise SystemExit(SIGNAL_EXIT_STATUS_BASE + signal_number)

    def run_watchdog() -> None:
        signal_number = 0
        while signal_number not in STOP_SIGNALS:
            signal_number = os.read(read_fd, 1)[0]
        if not handler_started.wait(HANDLER_TIMEOUT_S):
            os._exit(SIGNAL_EXIT_STATUS_BASE + signal_number)

    def clear_wakeup_fd() -> None:
        signal.set_wakeup_fd(-1)

    os.set_blocking(write_fd, False)
    signal.set_wakeup_fd(write_fd, warn_on_full_buffer=False)
    # A signal sent to a forked worker must not wake the parent's watchdog.
    os.register_at_fork(after_in_child=clear_wakeup_fd)
    for stop_signal in STOP_SIGNALS:
        signal.signal(stop_signal, raise_exit)
    threading.Thread(target=run_watchdog, name="signals", daemon=True).start()
