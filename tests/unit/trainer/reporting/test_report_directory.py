"""Which existing paths a report may be written to."""

import pytest

from edge.errors import FewviewError
from trainer.reporting.html import RESULTS_FILE, check_report_directory


def test_missing_empty_and_report_directories_are_accepted(tmp_path):
    check_report_directory(tmp_path / "missing")
    check_report_directory(tmp_path)
    (tmp_path / RESULTS_FILE).write_text("{}")
    check_report_directory(tmp_path)


@pytest.mark.parametrize("relative_path", [".", "notes.txt"])
def test_unrelated_directory_or_file_is_rejected(tmp_path, relative_path):
    (tmp_path / "notes.txt").write_text("notes")
    with pytest.raises(FewviewError, match="is not a report directory"):
        check_report_directory(tmp_path / relative_path)
