"""The distribution F in P(Y ≤ y | x) = F(h(y | x))."""

from enum import IntEnum

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from ctmcore._kernels import links as kernels
from ctmcore._kernels.jit import as_input
from ctmcore.base.errors import InputError, suggestion
from ctmcore.base.persistence import stored


@stored("Link")
class Link(IntEnum):
    NORMAL = kernels.NORMAL
    LOGISTIC = kernels.LOGISTIC
    MIN_EXTREME = kernels.MIN_EXTREME
    MAX_EXTREME = kernels.MAX_EXTREME

    @classmethod
    def named(cls, name: "str | Link") -> "Link":
        if isinstance(name, Link):
            return name
        links = {link.label: link for link in cls}
        if name not in links:
            raise InputError(
                f"link must be one of {', '.join(links)}, not {name!r}.{suggestion(name, links)}"
            )
        return links[name]

    @property
    def label(self) -> str:
        """The name that users write."""
        return self.name.lower()

    def log_probability(self, lower: ArrayLike, upper: ArrayLike) -> np.ndarray:
        """log P(lower < Z ≤ upper)."""
        lower, upper = np.broadcast_arrays(lower, upper)
        out = np.empty(lower.shape)
        kernels.log_probabilities(
            int(self), as_input(lower).ravel(), as_input(upper).ravel(), out.reshape(-1)
        )
        return out

    def log_pdf(self, z: ArrayLike) -> np.ndarray:
        out = np.empty(np.shape(z))
        kernels.log_densities(int(self), as_input(z).ravel(), out.reshape(-1))
        return out

    def log_cdf(self, z: ArrayLike) -> np.ndarray:
        return self.log_probability(-np.inf, z)

    def log_sf(self, z: ArrayLike) -> np.ndarray:
        return self.log_probability(z, np.inf)

    def cdf(self, z: ArrayLike) -> np.ndarray:
        return np.exp(self.log_cdf(z))

    def sf(self, z: ArrayLike) -> np.ndarray:
        return np.exp(self.log_sf(z))

    def quantile(self, p: ArrayLike) -> np.ndarray:
        p = np.asarray(p, dtype=float)
        if self is Link.NORMAL:
            return special.ndtri(p)
        if self is Link.LOGISTIC:
            return special.logit(p)
        with np.errstate(divide="ignore"):
            return np.log(-np.log1p(-p)) if self is Link.MIN_EXTREME else -np.log(-np.log(p))
