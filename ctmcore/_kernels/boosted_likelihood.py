"""The pass over the data that one iteration of boosting by the likelihood makes.

A pattern's `state` holds the first coefficient of its h, and then the rise to each next one.
Boosting may take a rise below zero, where h would fall and have no likelihood. So a small rise is
bent toward a positive floor, in the fit and in predictions alike.
"""

from typing import NamedTuple

import numpy as np

from ctmcore._kernels.boosting import Rows
from ctmcore._kernels.jit import helper, inlined, kernel
from ctmcore._kernels.lanes import add_scaled, clear
from ctmcore._kernels.likelihood import Design, atom_derivatives
from ctmcore._kernels.newton import Neighborhoods

_COEFFICIENTS, _SLOPES, _SCORES = range(3)


class Bend(NamedTuple):
    """By coefficient: a value below its `knee` is bent, so that it never reaches its `floor`."""

    knee: np.ndarray
    floor: np.ndarray


@inlined
def _bent(value: float, bend: Bend, k: int) -> tuple[float, float]:
    """A hyperbola that joins the identity at the knee, with its derivative."""
    if value >= bend.knee[k]:
        return value, 1.0
    room = bend.knee[k] - bend.floor[k]
    share = room / (room + bend.knee[k] - value)
    return bend.floor[k] + room * share, share * share


@kernel
def bend_rows(state: np.ndarray, bend: Bend) -> None:
    for p in range(state.shape[0]):
        for k in range(state.shape[1]):
            state[p, k] = _bent(state[p, k], bend, k)[0]


@kernel
def risk_and_gradient(
    state: np.ndarray,
    bend: Bend,
    design: Design,
    seen: Neighborhoods,
    rows: Rows,
    room: np.ndarray,
    gradient: np.ndarray,
) -> float:
    """Minus the log-likelihood; and, unless `gradient` is empty, its negative gradient there.

    `seen` holds the weighted atoms of each pattern. `room` is a workspace of three padded rows.
    """
    for column in range(gradient.shape[0]):
        clear(gradient, column)
    return -_log_likelihood(state, bend, design, seen, rows, room, gradient)


@helper
def _log_likelihood(
    state: np.ndarray,
    bend: Bend,
    design: Design,
    seen: Neighborhoods,
    rows: Rows,
    room: np.ndarray,
    gradient: np.ndarray,
) -> float:
    """The loop is a helper's, because a kernel would count references at every atom."""
    total = 0.0
    for p in range(state.shape[0]):
        for k in range(state.shape[1]):
            room[_COEFFICIENTS, k], room[_SLOPES, k] = _bent(state[p, k], bend, k)
        clear(room, _SCORES)
        for i in range(seen.indptr[p], seen.indptr[p + 1]):
            atom = np.intp(seen.atoms[i])
            weight = seen.weights[i] * design.sign[atom]
            value, d_first, d_second, _, _, _ = atom_derivatives(design, atom, room, _COEFFICIENTS)
            total += weight * value
            add_scaled(room, _SCORES, weight * d_first, design.first, atom)
            add_scaled(room, _SCORES, weight * d_second, design.second, atom)
        if gradient.size:
            for k in range(state.shape[1]):
                room[_SCORES, k] *= room[_SLOPES, k]
            for slot in range(rows.columns.shape[1]):
                column = np.intp(rows.columns[p, slot])
                add_scaled(gradient, column, rows.values[p, slot], room, _SCORES)
    return total
