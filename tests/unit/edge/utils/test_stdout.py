"""Standard output carries only what Python writes to it."""

import subprocess
import sys

NATIVE_OUTPUT_CODE = """
import ctypes
import os
from edge.utils.stdout import reserve_stdout

reserve_stdout()
os.write(1, b"unbuffered\\n")
ctypes.CDLL(None).puts(b"buffered until exit")
print("message")
"""


def test_native_output_is_redirected_to_standard_error():
    result = subprocess.run([sys.executable, "-c", NATIVE_OUTPUT_CODE], capture_output=True, text=True, check=True)
    assert result.stdout == "message\n"
    assert result.stderr == "unbuffered\nbuffered until exit\n"
