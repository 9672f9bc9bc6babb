"""Label files: positions (`labels.csv`), people counts (`counts.csv`), and Wildtrack and MultiviewX annotations.

In the CSV files, the column `instant` holds the frame index.
"""

import csv
import json
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edge.errors import FewviewError

FRAME_INDEX_COLUMN = "instant"
LABEL_COLUMNS = (FRAME_INDEX_COLUMN, "x", "y")
COUNT_COLUMNS = (FRAME_INDEX_COLUMN, "count")
SOURCE_COLUMN = "source"  # Optional.
PSEUDO_LABEL_SOURCE = "model-labelled"  # The value in SOURCE_COLUMN that identifies a pseudo-label.
CSV_DELIMITERS = ",;\t"
ANNOTATION_CELL_M = 0.025  # The cell size of the grid that Wildtrack's and MultiviewX's annotations index.


@dataclass(frozen=True, slots=True)
class FrameLabels:
    """The people in one frame."""

    positions: np.ndarray  # (N, 2), in meters.
    ids: tuple[str, ...]  # An empty string where the identity is unknown.
    is_pseudo_label: bool = False


Labels = dict[int, FrameLabels]  # By frame index. An absent frame is unlabeled, not empty.


def read_labels(path: Path) -> Labels:
    """Read a `labels.csv` file, sorted by frame index. A row without x and y labels a frame as empty."""
    positions_by_frame: dict[int, list[tuple[float, float]]] = {}
    ids_by_frame: dict[int, list[str]] = defaultdict(list)
    pseudo_labeled_frames = set()
    for location, cells in _read_rows(path, LABEL_COLUMNS):
        frame_index = _parse_integer(location, cells, FRAME_INDEX_COLUMN)
        positions = positions_by_frame.setdefault(frame_index, [])
        if cells.get(SOURCE_COLUMN, "").lower() == PSEUDO_LABEL_SOURCE:
            pseudo_labeled_frames.add(frame_index)
        if cells["x"] or cells["y"]:
            positions.append((_parse_number(location, cells, "x"), _parse_number(location, cells, "y")))
            ids_by_frame[frame_index].append(cells.get("id", ""))
    return {
        frame_index: FrameLabels(
            positions=np.array(positions).reshape(-1, 2),
            ids=tuple(ids_by_frame[frame_index]),
            is_pseudo_label=frame_index in pseudo_labeled_frames,
        )
        for frame_index, positions in sorted(positions_by_frame.items())
    }


def read_counts(path: Path) -> dict[int, int]:
    """Read a `counts.csv` file: the number of people in the area, by frame index."""
    counts: dict[int, int] = {}
    for location, cells in _read_rows(path, COUNT_COLUMNS):
        frame_index = _parse_integer(location, cells, FRAME_INDEX_COLUMN)
        count = _parse_integer(location, cells, "count")
        if counts.setdefault(frame_index, count) != count:
            raise FewviewError(f"{location}: frame {frame_index} already has a different count. Remove one row.")
    if not counts:
        raise FewviewError(f"{path}: has no counts. Add a row for each counted frame, such as `125,3`.")
    return counts


def format_label_rows(frame_index: int, frame_labels: FrameLabels) -> list[tuple[object, ...]]:
    """Return the `instant,x,y,id` rows of one frame. An empty frame has one row without a position."""
    rows: list[tuple[object, ...]] = [
        (frame_index, f"{x:.3f}", f"{y:.3f}", person_id)
        for (x, y), person_id in zip(frame_labels.positions, frame_labels.ids, strict=True)
    ]
    return rows or [(frame_index, "", "", "")]


def read_annotations(directory: Path, column_count: int, origin_m: tuple[float, float]) -> Labels:
    """Read Wildtrack or MultiviewX annotations, whose `positionID` is a row-major index into a grid.

    Args:
        directory: Contains one `<frame index>.json` file per frame.
        column_count: The width of the grid, in cells.
        origin_m: The floor position of cell 0.
    """
    labels = {}
    for path in sorted(directory.glob("[0-9]*.json")):
        try:
            people = json.loads(path.read_bytes())
            cells_xy = np.array([divmod(person["positionID"], column_count)[::-1] for person in people]).reshape(-1, 2)
            person_ids = tuple(str(person["personID"]) for person in people)
            labels[int(path.stem)] = FrameLabels(cells_xy * ANNOTATION_CELL_M + origin_m, person_ids)
        except (ValueError, KeyError, TypeError):
            raise FewviewError(f"{path}: not a valid annotation file. Download it again.") from None
    return labels


def _read_rows(path: Path, required_columns: tuple[str, ...]) -> Iterator[tuple[str, dict[str, str]]]:
    """Yield the `path:line` location and the cells, by column name, of every non-blank row after the header."""
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            header_line_number, delimiter, header = _find_header(path, file, required_columns)
            reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True)
            for row in reader:
                location = f"{path}:{header_line_number + reader.line_num}"
                cells = [cell.strip() for cell in row]
                if not any(cells):
                    continue
                if any(cells[len(header) :]):
                    raise FewviewError(f"{location}: more cells than the header has. Use a decimal point, not a comma.")
                yield location, dict.fromkeys(required_columns, "") | dict(zip(header, cells, strict=False))
    except (UnicodeDecodeError, csv.Error):
        raise FewviewError(f"{path}: not a UTF-8 CSV file. Save it as CSV UTF-8.") from None


def _find_header(path: Path, lines: Iterable[str], required_columns: tuple[str, ...]) -> tuple[int, str, list[str]]:
    """Consume `lines` through the header, and return its line number, its delimiter and its lower-case column names."""
    for line_number, line in enumerate(lines, start=1):
        for delimiter in CSV_DELIMITERS:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            header = [cell.strip().lower() for cell in cells]
            if all(header.count(column) == 1 for column in required_columns):
                return line_number, delimiter, header
    raise FewviewError(
        f"{path}: no header. Start the table with the columns `{','.join(required_columns)}`, each once."
    )


def _parse_number(location: str, cells: dict[str, str], column: str) -> float:
    text = cells[column]
    try:
        # Coordinates are under 1000 m, so a comma in one is a decimal separator and not a thousands separator.
        number = float(text.replace(",", ".") if column in ("x", "y") else text)
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise FewviewError(f"{location}: {column} must be a finite number; got {text!r}.")
    return number


def _parse_integer(location: str, cells: dict[str, str], column: str) -> int:
    number = _parse_number(location, cells, column)
    if number < 0 or not number.is_integer():
        expected = "a frame index" if column == FRAME_INDEX_COLUMN else "a non-negative integer"
        raise FewviewError(f"{location}: {column} must be {expected}; got {cells[column]!r}.")
    return int(number)
