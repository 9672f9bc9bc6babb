"""A detection rig with a zone and two lines, for tests of counting and of the live page."""

from pathlib import Path
from typing import Any

from testing.rigs import create_detection_rig, write_rig
from testing.servers import Subscriber

ZONE_NAME = '<img src=x onerror="throw 1">'  # Raises a script error if a page inserts it as HTML.
ZONES = [{"name": ZONE_NAME, "polygon": [[0, 0], [2.5, 0], [2.5, 4], [0, 4]]}]
LINES = [
    {"name": "door", "start": [2.5, 4], "end": [2.5, 0]},
    {"name": "aisle", "start": [0, 2], "end": [5, 2]},
]


def write_counting_rig(directory: Path, **overrides: Any) -> str:
    """Write the detection rig with `ZONES`, `LINES` and `overrides` into `directory`, and return its path."""
    content = create_detection_rig() | {"zones": ZONES, "lines": LINES} | overrides
    return write_rig(directory / "counting.yaml", content)


def count_crossings(subscriber: Subscriber) -> int:
    """Return the sum of the latest published totals of `LINES`, in both directions."""
    latest_totals = [totals for line in LINES for totals in subscriber.get_messages(f"/lines/{line['name']}")[-1:]]
    return sum(totals["in"] + totals["out"] for totals in latest_totals)
