"""Writes a report directory: a self-contained HTML page, its PNG plots, and the results as JSON."""

from collections.abc import Mapping
from pathlib import Path

import jinja2

from edge.errors import FewviewError
from edge.utils.files import write_atomic
from edge.utils.records import Record

PAGE_FILE = "index.html"
RESULTS_FILE = "report.json"


def check_report_directory(directory: Path) -> None:
    """Raise `FewviewError` unless `directory` is missing, empty, or holds a report that may be replaced."""
    if not directory.exists() or (directory / RESULTS_FILE).is_file():
        return
    if directory.is_file() or any(directory.iterdir()):
        raise FewviewError(
            f"--report {directory} exists and is not a report directory. Choose a new or empty directory."
        )


def write_report(
    directory: Path, template_name: str, results: Record, images: Mapping[str, bytes], **context: object
) -> Path:
    """Write a report to `directory`, and return the path of its page.

    Args:
        directory: The output directory.
        template_name: A Jinja2 template in `templates/`. It receives `results`, `images` and `context`, autoescaped.
        results: Written as `RESULTS_FILE`.
        images: PNG content by file name.
        **context: Further template variables.
    """
    page = _create_environment().get_template(template_name).render(results=results, images=images, **context)
    files = {RESULTS_FILE: results.model_dump_json(indent=1).encode(), PAGE_FILE: page.encode(), **images}
    for file_name, content in files.items():
        write_atomic(directory / file_name, content)
    return directory / PAGE_FILE


def _create_environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("trainer.reporting"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["decimal"] = "{:.1f}".format
    environment.filters["fraction_as_percent"] = "{:.0%}".format
    environment.filters["percent"] = _format_percent
    return environment


def _format_percent(percent: float | None) -> str:
    return "" if percent is None else f"{percent:.1f}%"
