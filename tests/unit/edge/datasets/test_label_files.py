"""Parsing of `labels.csv`."""

import pytest

from edge.datasets.labels import read_labels
from edge.errors import FewviewError


@pytest.mark.parametrize(
    "text",
    [
        "instant,x,y,id\n3,1.5,-2,7\n3,0.25,4,8\n5,,,\n",
        "\ufeffInstant; X; Y; ID\r\n3;1,5;-2;7\r\n3;0,25;4;8\r\n\r\n5;;;\r\n;;;\r\n",
        'Labels of the hall\n\nid,y,x,instant,note\n,,,5\n7,-2,"1,5",3.0,tall\n8,4,.25,3,\n',
    ],
    ids=["plain", "semicolons_and_decimal_commas", "title_and_reordered_columns"],
)
def test_spreadsheet_dialects_are_accepted(tmp_path, text):
    (tmp_path / "labels.csv").write_bytes(text.encode())
    labels = read_labels(tmp_path / "labels.csv")
    actual = {frame_index: (frame.positions.tolist(), frame.ids) for frame_index, frame in labels.items()}
    assert actual == {3: ([[1.5, -2], [0.25, 4]], ("7", "8")), 5: ([], ())}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("3,1,2\n", "no header"),
        ("instant,x,y\n3,1,\n", ":2: y must be a finite number"),
        ("instant,x,y\n3,1,nan\n", ":2: y must be a finite number"),
        ("instant,x,y\n3.5,1,2\n", ":2: instant must be a frame index; got '3.5'"),
        ("instant,x,y\n3,1,5,2,5\n", ":2: more cells than the header"),
    ],
)
def test_invalid_labels_are_rejected_with_line_number(tmp_path, text, expected):
    (tmp_path / "labels.csv").write_text(text)
    with pytest.raises(FewviewError, match=expected):
        read_labels(tmp_path / "labels.csv")
