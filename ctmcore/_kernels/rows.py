"""The rows of a growing tree. A node's rows are moved together, so deep nodes stay in cache."""

from typing import NamedTuple

import numpy as np

from ctmcore._kernels.jit import helper
from ctmcore._kernels.lanes import WORDS_AT_ONCE, aligned_zeros, copy_words, opaque, padded
from ctmcore._kernels.nodes import CUT, FEATURE, RULE, goes_right


class Bag(NamedTuple):
    """The rows to grow on (`ids`), and the unit and weight of every training row.

    `bits` comes in as zeros, and leaves with a bit set for each of the `ids`.
    """

    ids: np.ndarray
    units: np.ndarray
    weights: np.ndarray
    bits: np.ndarray
    seed: int


class Rows(NamedTuple):
    """Two copies of the in-bag rows, one after the other: each split moves rows to the other.

    `codes` and `words` are the same memory.
    """

    ids: np.ndarray
    units: np.ndarray
    weights: np.ndarray
    codes: np.ndarray
    words: np.ndarray


def room_for_rows(n_rows: int, n_words: int) -> Rows:
    words = aligned_zeros(2 * n_rows, padded(n_words, WORDS_AT_ONCE)).view(np.uint64)
    ids, units = np.empty((2, 2 * n_rows), np.int32)
    return Rows(ids, units, np.empty(2 * n_rows), words.view(np.uint16), words)


@helper
def gather(words: np.ndarray, bag: Bag, rows: Rows) -> None:
    """Fill the first copy."""
    for i in range(len(bag.ids)):
        row = np.uint32(bag.ids[i])
        rows.ids[i], rows.units[i], rows.weights[i] = row, bag.units[row], bag.weights[row]
        bag.bits[np.uintp(row >> 3)] |= 128 >> (row & 7)
        word = 0
        while word < words.shape[1]:
            rows.words[i, np.uintp(word)] = words[row, np.uintp(word)]
            word = opaque(word + 1)


@helper
def partition(
    rows: Rows, first: int, last: int, target: int, split: np.ndarray, level_sets: np.ndarray
) -> int:
    """Move the rows to `target` in the other copy, from both ends. Returns how many went left."""
    codes, rule, cut = rows.codes[:, np.uint32(split[FEATURE])], split[RULE], split[CUT]
    left, right = target, target + last - first - 1
    for i in range(np.uintp(first), np.uintp(last)):
        side = opaque(goes_right(rule, cut, level_sets, codes[i]))
        to = np.uintp(left + (-side & (right - left)))
        left, right = left + 1 - side, right - side
        rows.ids[to], rows.units[to], rows.weights[to] = rows.ids[i], rows.units[i], rows.weights[i]
        copy_words(rows.words, to, i, 0)
        word = WORDS_AT_ONCE
        while word < rows.words.shape[1]:
            copy_words(rows.words, to, i, word)
            word = opaque(word + WORDS_AT_ONCE)
    return left - target
