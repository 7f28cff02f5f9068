"""How a model's rows are put into batches."""

import pytest

from turnlog.agents.retrieval.onnx import of_like_length


@pytest.mark.parametrize(
    ("lengths", "batches"),
    [([], []), ([200, 10, 12, 190], [[1, 2], [3, 0]]), ([10, 12, 14], [[0, 1], [2]]), ([9] * 4, [[0, 1, 2], [3]])],
)
def test_a_batch_holds_a_few_rows_and_none_much_longer_than_its_shortest(lengths, batches):
    assert of_like_length(lengths, most_rows=3) == batches
