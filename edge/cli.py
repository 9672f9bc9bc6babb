"""Command-line support: shared options, logging setup and error reporting.

Commands import their implementation inside `main`, so that `--help` is fast and needs no optional dependency.
"""

import logging
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from edge.enums import PolicyName, Precision
from edge.errors import FewviewError
from edge.utils.signals import install_stop_handlers

PROJECT_LOGGER_NAMES = ("edge", "trainer", "export", "benchmarks", "__main__")
TRAINING_PACKAGES = {
    "accelerate",
    "jinja2",
    "matplotlib",
    "moderngl",
    "onnx",
    "onnxscript",
    "safetensors",
    "timm",
    "torch",
    "transformers",
    "trimesh",
}

RigOption = Annotated[
    str, typer.Option("--rig", help="Path of a rig file, or the name of a bundled one, such as terrace.yaml.")
]
ModelOption = Annotated[
    Path | None, typer.Option("--model", help="Model directory.", show_default="./models/<rig name>")
]
ViewsOption = Annotated[
    str | None,
    typer.Option(
        "--views", metavar="N|all", help="Maximum number of cameras per tick.", show_default="the rig's `views`"
    ),
]
PolicyOption = Annotated[PolicyName, typer.Option("--policy", help="View selection policy.")]
PrecisionOption = Annotated[
    Precision | None,
    typer.Option("--precision", help="Use only this precision.", show_default="the fastest with the same results"),
]
GalleryOption = Annotated[
    Path | None,
    typer.Option("--gallery", help="Directory of enrolled objects to match.", show_default="./galleries/<rig name>"),
]
SeedOption = Annotated[int, typer.Option("--seed", min=0, max=2**32 - 1, help="Random seed.")]


def create_app(main: Callable[..., None]) -> typer.Typer:
    """Create a Typer application whose only command is `main`."""
    # Typer's pretty tracebacks can show local variables, including passwords.
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.command()(main)
    return app


def run_command(main: Callable[..., None]) -> None:
    """Configure logging and signal handling, run `main`, and report user errors without a traceback."""
    logging.basicConfig(format="%(message)s", level=logging.WARNING)
    for logger_name in PROJECT_LOGGER_NAMES:
        logging.getLogger(logger_name).setLevel(logging.INFO)
    install_stop_handlers()
    app = create_app(main)
    try:
        app()
    except (FewviewError, OSError) as error:
        sys.exit(f"error: {error}")
    except ModuleNotFoundError as error:
        if error.name not in TRAINING_PACKAGES:
            raise
        sys.exit(
            f"error: this command requires {error.name}. "
            'Install the training dependencies: pip install ".[train]" in the fewview directory'
        )
