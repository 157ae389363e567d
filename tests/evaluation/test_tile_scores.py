import numpy as np

from histonote.evaluation.tile_scores import Heatmap


def test_a_map_of_some_tiles_covers_them_all_and_shows_only_those_that_were_seen():
    tissue = np.array([[0, 0], [10, 0], [20, 0], [30, 0], [40, 0]])
    sparse = Heatmap(("risk",), np.array([[6.0], [1.0]]), "contribution", tissue[[2, 4]], (10, 10))

    whole = sparse.spread(tissue, np.array([0, 1, 0, 0, 1]))

    assert whole.column("risk").tolist() == [2, 0.5, 2, 2, 0.5]
    assert whole.top_tiles("risk", 4) == [2, 4]
