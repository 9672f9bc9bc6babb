"""Extracts the examples of the manual, so that tests can run them."""

import re
import shlex
from pathlib import Path

DOCS_DIRECTORY = Path(__file__).resolve().parents[1] / "docs"


def read_code_blocks(page_name: str, language: str) -> list[str]:
    """Return the fenced code blocks in `language` of a page under docs/."""
    return re.findall(f"```{language}\n(.*?)```", (DOCS_DIRECTORY / page_name).read_text(), re.DOTALL)


def parse_commands(text: str) -> list[list[str]]:
    """Return the module and the arguments of each `python -m` line. `<...>` becomes the word `placeholder`."""
    lines = re.findall(r"^python -m (.*)", text, re.MULTILINE)
    return [shlex.split(re.sub(r"<[^>]*>", "placeholder", line), comments=True) for line in lines]
