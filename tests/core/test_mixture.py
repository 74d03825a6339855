import numpy as np
import pytest

from ctmcore import Response, TransformationModel
from ctmcore.distributions.mixture import Mixture

P = [0.02, 0.3, 0.5, 0.97]


@pytest.mark.parametrize("kind", ["exact", "count", "floor"])
def test_bisection_of_any_cdf_agrees_with_newtons_method_for_splines(kind):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 1))
    y = 2 * X[:, 0] + rng.normal(size=60)
    response = {
        "exact": y,
        "count": Response.count(np.rint(y + 9)),
        "floor": Response.left_censored(y, -1),
    }[kind]
    parts = TransformationModel(degree=2).fit(X, response).predict_distribution(X)
    fast = parts.average(rng.random((3, 60)) * [[1], [0], [1]])
    general = Mixture(parts, fast.shares).quantile(P)
    np.testing.assert_allclose(general, fast.quantile(P), atol=1e-8 * (kind != "count"))
    assert np.isnan(general[1]).all()
    if kind == "floor":
        assert general[0, 0] == -1
