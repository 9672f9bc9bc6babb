"""Runs fewview's commands: `run_*` and `start_command` in a subprocess, `invoke_*` in this process.

A subprocess costs several seconds to import torch, so use one only where the process itself is under test.
"""

import importlib
import io
import json
import logging
import os
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any
from unittest import mock

from edge.cli import create_app
from edge.errors import FewviewError

COMMAND_TIMEOUT_S = 600
TERMINATION_TIMEOUT_S = 10
LOGGER_NAMES = ("edge", "trainer", "export")
BLOCK_TRAINER_IMPORTS = """
import sys
sys.modules.update(dict.fromkeys(["torch", "timm", "onnx", "accelerate", "safetensors"]))
"""

Result = subprocess.CompletedProcess[str]


def build_command_line(module: str, *arguments: object) -> list[str]:
    """Return the argument list of `python -m module`."""
    return [sys.executable, "-m", module, *map(str, arguments)]


@contextmanager
def start_command(
    module: str, *arguments: object, env: Mapping[str, str] | None = None, prefix: Sequence[str] = (), **options: Any
) -> Iterator[subprocess.Popen[str]]:
    """Start a command, and terminate it on exit. `prefix` is a wrapper such as strace; `options` go to `Popen`."""
    command_line = [*prefix, *build_command_line(module, *arguments)]
    with subprocess.Popen(command_line, env=os.environ | dict(env or {}), text=True, **options) as process:
        try:
            yield process
        finally:
            process.terminate()
            try:
                process.wait(TERMINATION_TIMEOUT_S)
            finally:
                process.kill()


def run_command(module: str, *arguments: object, env: Mapping[str, str] | None = None, **options: Any) -> Result:
    """Run a command to completion in a subprocess, and capture its output."""
    return subprocess.run(
        build_command_line(module, *arguments),
        env=os.environ | dict(env or {}),
        capture_output=True,
        text=True,
        timeout=COMMAND_TIMEOUT_S,
        **options,
    )


def run_checked(module: str, *arguments: object, **options: Any) -> Result:
    """Call `run_command`, and assert exit status 0."""
    return _require_success(run_command(module, *arguments, **options))


def run_expect_failure(module: str, *arguments: object, **options: Any) -> str:
    """Call `run_command`, assert a failure without a traceback, and return standard error."""
    return _require_failure(run_command(module, *arguments, **options))


def invoke_command(
    module: str, *arguments: object, env: Mapping[str, str] | None = None, cwd: Path | None = None
) -> Result:
    """Call a command's `main` in this process, and capture its output. Log records go to standard error."""
    argument_list = [str(argument) for argument in arguments]
    stdout = io.StringIO()
    stderr = io.StringIO()
    app = create_app(importlib.import_module(module).main)
    with ExitStack() as stack:
        stack.enter_context(mock.patch.dict(os.environ, env or {}))
        stack.enter_context(redirect_stdout(stdout))
        stack.enter_context(redirect_stderr(stderr))
        stack.enter_context(_capture_logs(stderr))
        if cwd:
            stack.callback(os.chdir, Path.cwd())
            os.chdir(cwd)
        exit_code: object = 0
        try:
            app(argument_list, prog_name=module)
        except (FewviewError, OSError) as error:
            exit_code = f"error: {error}"
        except SystemExit as system_exit:
            exit_code = system_exit.code or 0
    if not isinstance(exit_code, int):
        print(exit_code, file=stderr)
        exit_code = 1
    return subprocess.CompletedProcess([module, *argument_list], exit_code, stdout.getvalue(), stderr.getvalue())


def invoke_checked(module: str, *arguments: object, **options: Any) -> Result:
    """Call `invoke_command`, and assert exit status 0."""
    return _require_success(invoke_command(module, *arguments, **options))


def invoke_expect_failure(module: str, *arguments: object, **options: Any) -> str:
    """Call `invoke_command`, assert a failure, and return standard error."""
    return _require_failure(invoke_command(module, *arguments, **options))


def create_startup_env(directory: Path, code: str) -> dict[str, str]:
    """Return environment variables that make a Python subprocess run `code` at startup."""
    directory.mkdir(exist_ok=True)
    (directory / "sitecustomize.py").write_text(code)
    return {"PYTHONPATH": str(directory)}


def read_process_status(pid: int) -> dict[str, str]:
    """Return the fields of /proc/<pid>/status."""
    return dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())


def parse_json_lines(text: str) -> list[Any]:
    """Parse one JSON value from each line of `text`."""
    return [json.loads(line) for line in text.splitlines()]


@contextmanager
def _capture_logs(stream: io.StringIO) -> Iterator[None]:
    handler = logging.StreamHandler(stream)
    with ExitStack() as stack:
        for logger in map(logging.getLogger, LOGGER_NAMES):
            stack.callback(logger.setLevel, logger.level)
            stack.callback(logger.removeHandler, handler)
            logger.setLevel(logging.INFO)
            logger.addHandler(handler)
        yield


def _require_success(result: Result) -> Result:
    assert result.returncode == 0, result.stderr
    return result


def _require_failure(result: Result) -> str:
    assert result.returncode != 0, f"{result.args} succeeded: {result.stdout}"
    assert "Traceback" not in result.stderr, result.stderr
    return result.stderr
