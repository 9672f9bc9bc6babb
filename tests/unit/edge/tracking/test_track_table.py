import numpy as np

from edge.tracking.track_table import TrackTable


def test_table_behaves_like_a_dict_with_a_default():
    rng = np.random.default_rng(0)
    table = TrackTable(np.array([-1.0, -2.0]))
    expected = {}
    for _ in range(200):
        track_ids = rng.permutation(12)[: rng.integers(6)]
        if rng.random() < 0.6:
            rows = rng.random((len(track_ids), 2))
            table.set_rows(track_ids, rows)
            expected.update(zip(track_ids.tolist(), rows.tolist(), strict=True))
        else:
            table.delete_rows(track_ids)
            expected = {track_id: row for track_id, row in expected.items() if track_id not in track_ids}
        assert len(table) == len(expected)
        assert table.get_rows(np.arange(14)).tolist() == [expected.get(track_id, [-1, -2]) for track_id in range(14)]
