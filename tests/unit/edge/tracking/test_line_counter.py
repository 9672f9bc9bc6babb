import numpy as np

from edge.config.regions import CountingLine
from edge.tracking.line_counter import LineCounter, LineCrossing

DOOR = CountingLine(name="door", start=(2, 3), end=(2, 1))
OUTSIDE = (1.0, 2.0)
INSIDE = (3.0, 2.0)


def test_state_follows_the_track_id_and_not_the_row():
    counter = LineCounter([DOOR])
    assert counter.update(np.array([7, 3]), np.array([OUTSIDE, INSIDE])) == []
    assert counter.update(np.array([3, 5, 7]), np.array([INSIDE, INSIDE, OUTSIDE])) == []
    assert counter.update(np.array([7]), np.array([INSIDE])) == [LineCrossing("door", 7, "in")]


def test_removed_track_completes_no_crossing():
    counter = LineCounter([DOOR])
    counter.update(np.array([1, 2]), np.array([OUTSIDE, OUTSIDE]))
    counter.remove_tracks(np.array([1]))
    assert counter.update(np.array([1, 2]), np.array([INSIDE, INSIDE])) == [LineCrossing("door", 2, "in")]
