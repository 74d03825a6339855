import numpy as np
import pytest
from dask.sizeof import sizeof
from scipy import sparse

from ctm_pipeline.cluster.workers import Workers
from ctm_pipeline.models.sparse_weights import add, as_csr, labeled
from tests.pipeline.runs import FOREST, analysis, results_of

QUERIES, ATOMS = np.arange(200), np.linspace(0, 1, 300)


def weights(seed):
    return sparse.random_array((200, 300), density=0.3, format="csr", rng=seed)


def test_a_sum_is_scipys_and_keeps_its_labels():
    total = add(*(labeled(weights(seed), query=QUERIES, atom=ATOMS) for seed in (0, 1)))
    np.testing.assert_array_equal(as_csr(total).toarray(), (weights(0) + weights(1)).toarray())
    np.testing.assert_array_equal(total["atom"], ATOMS)


@pytest.mark.parametrize(
    "labels",
    [
        {"query": QUERIES + 200, "atom": ATOMS},
        {"query": QUERIES, "atom": ATOMS[::-1]},
        {"query": QUERIES, "row": ATOMS},
    ],
)
def test_weights_of_one_shape_but_other_labels_are_not_added(labels):
    with pytest.raises(ValueError, match=r"query|atom"):
        add(labeled(weights(0), query=QUERIES, atom=ATOMS), labeled(weights(1), **labels))


def test_dask_sees_the_true_size():
    matrix = weights(0)
    size = matrix.data.nbytes + matrix.indices.nbytes
    assert size < sizeof(labeled(matrix, query=QUERIES, atom=ATOMS)) < 1.1 * size


def test_no_task_takes_more_than_one_sum_of_weights(people_csv, client, tmp_path, monkeypatch):
    submit, taken = Workers.submit, []

    def counting(self, function, *args, **options):
        keys = [getattr(arg, "key", "") for arg in args]
        taken.append(sum(key.startswith("with_weights") for key in keys))
        return submit(self, function, *args, **options)

    monkeypatch.setattr(Workers, "submit", counting)
    results_of(analysis(people_csv, model=FOREST | {"n_estimators": 100}), tmp_path, client)
    assert max(taken) == 1
