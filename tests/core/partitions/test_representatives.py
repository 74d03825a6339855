import numpy as np

from ctmcore.partitions.representatives import like_rows_together, representatives


def test_representatives_keep_each_leafs_weight_and_nearly_its_mean():
    rng = np.random.default_rng(0)
    y, weights = np.sort(rng.random(20_000)), rng.uniform(1, 3, 20_000)
    leaves = rng.choice([-1, 0, 2, 3], len(y), p=[0.2, 0.5, 0.299, 0.001])
    rows, own = representatives(leaves, weights, 50, rng)
    assert np.bincount(leaves[rows]).tolist() == [50, 0, 50, np.sum(leaves == 3)]
    for leaf in (0, 2, 3):
        every, few = leaves == leaf, leaves[rows] == leaf
        np.testing.assert_allclose(own[few].sum(), weights[every].sum())
        means = (
            np.average(y[rows][few], weights=own[few]),
            np.average(y[every], weights=weights[every]),
        )
        # A random sample of 50 would have a standard error of 0.04.
        np.testing.assert_allclose(*means, atol=0.011)


def test_like_rows_go_by_treatment_then_censoring_then_response():
    lower, upper = np.array([3.0, 1, 2, 0, 5]), np.array([3.0, np.inf, 2, 0, 5])
    treated = np.array([[0], [0], [0], [1], [0]])
    assert like_rows_together(lower, upper, treated).tolist() == [2, 0, 4, 1, 3]
