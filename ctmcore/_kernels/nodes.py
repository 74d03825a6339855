"""How a tree is laid out, and how rows find their leaves.

A node is a row of int32. Its right child follows its left one. Its training rows are
rows[START:STOP]. Covariates are bin numbers, where 0 means missing. A leaf is its own left child
and sends every row left, so that routing needs no branch.
"""

from typing import NamedTuple

import numpy as np

from ctmcore._kernels.jit import inlined, kernel

FEATURE, CUT, RULE, LEFT, START, STOP = range(6)
NODE_FIELDS = 6
# Under LEVEL_SET, CUT is where the bits of the levels that go right start in `level_sets`.
MISSING_LEFT, MISSING_RIGHT, LEVEL_SET = range(3)
LEAF_CUT = 2**16

_INTERLEAVED = 16


class Trees(NamedTuple):
    nodes: np.ndarray
    level_sets: np.ndarray
    roots: np.ndarray


@inlined
def goes_right(rule: int, cut: int, level_sets: np.ndarray, code: int) -> int:
    if rule == LEVEL_SET:
        return (level_sets[cut + (code >> 3)] >> (code & 7)) & 1
    return (code > cut) | ((code == 0) & rule)


@kernel
def route(trees: Trees, codes: np.ndarray, leaves: np.ndarray) -> None:
    """The leaf of each query in each tree: `leaves` is trees × queries."""
    nodes = trees.nodes
    for tree in range(len(trees.roots)):
        # Several queries descend in step, so that their memory reads overlap.
        for start in range(0, len(codes), _INTERLEAVED):
            stop = min(start + _INTERLEAVED, len(codes))
            for query in range(start, stop):
                leaves[tree, query] = trees.roots[tree]
            moved = 1
            while moved:
                moved = 0
                for query in range(np.uintp(start), np.uintp(stop)):
                    node = np.uint32(leaves[tree, query])
                    code = codes[query, np.uint32(nodes[node, FEATURE])]
                    side = goes_right(nodes[node, RULE], nodes[node, CUT], trees.level_sets, code)
                    child = nodes[node, LEFT] + side
                    moved |= child != node
                    leaves[tree, query] = child
