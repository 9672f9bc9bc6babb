"""Command-line options that the benchmarks share."""

from pathlib import Path
from typing import Annotated

import typer

DEFAULT_WORK_DIRECTORY = Path("models/benchmarks")

WorkOption = Annotated[Path, typer.Option("--work", help="The directory for generated data, models and logs.")]
