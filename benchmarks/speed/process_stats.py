"""A process's CPU time and memory, from Linux's /proc."""

import os
from pathlib import Path

from testing.commands import read_process_status


def read_peak_memory_mb(pid: int) -> float:
    """Return the peak resident memory of the process, or 0 if it has exited."""
    return int(read_process_status(pid).get("VmHWM", "0").split()[0]) / 1024


def read_cpu_time_s(pid: int) -> float:
    """Return the user and system CPU time of the process."""
    fields_after_name = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    user_ticks, system_ticks = fields_after_name[11:13]
    return (int(user_ticks) + int(system_ticks)) / os.sysconf("SC_CLK_TCK")
