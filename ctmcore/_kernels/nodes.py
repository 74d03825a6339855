"""How a tree is laid out, and how rows find their leaves.

A node is a row of int32. Its right child follows its left one. Its training rows are
rows[START:STOP]. Covariates are bin numbers, where 0 means missing. A leaf is its own left child.
"""

from typing import NamedTuple

import numpy as np

from ctmcore._kernels.jit import inlined, kernel

FEATURE, CUT, RULE, LEFT, START, STOP = range(6)
NODE_FIELDS = 6
# Under LEVEL_SET, CUT is where the bits of the levels that go right start in `level_sets`.
MISSING_LEFT, MISSING_RIGHT, LEVEL_SET = range(3)
LEAF_CUT = 2**16


class Trees(NamedTuple):
    nodes: np.ndarray
    level_sets: np.ndarray
    roots: np.ndarray


@inlined
def goes_right(rule: int, cut: int, level_sets: np.ndarray, code: int) -> int:
    if rule == LEVEL_SET:
        return (level_sets[np.uintp(cut + (code >> 3))] >> (code & 7)) & 1
    # Under MISSING_RIGHT, the code 0 wraps around to the largest number.
    return np.uintp(code - rule) >= np.uintp(cut + 1 - rule)


@kernel
def route(
    trees: Trees, codes: np.ndarray, leaves: np.ndarray, queries: np.ndarray, stack: np.ndarray
) -> None:
    """The leaf of each query in each tree: `leaves` is trees × queries.

    All the queries in a node are parted at once, from one row of `queries` into the other. They
    are taken in blocks of that length, whose codes stay in cache.
    """
    nodes, n_trees, block = trees.nodes, len(trees.roots), queries.shape[1]
    for task in range(n_trees * -(-len(codes) // block)):
        first, tree = task // n_trees * block, task % n_trees
        count = min(block, len(codes) - first)
        for query in range(count):
            queries[0, query] = first + query
        node, start, stop, here, waiting = np.intp(trees.roots[tree]), 0, count, 0, 0
        while True:
            at, source = nodes[np.uintp(node)], queries[np.uintp(here)]
            if at[LEFT] == node:
                for i in range(np.uintp(start), np.uintp(stop)):
                    leaves[tree, source[i]] = node
                if not waiting:
                    break
                waiting -= 1
                entry = stack[np.uintp(waiting)]
                node, start, stop, here = entry[0], entry[1], entry[2], entry[3]
                continue
            here, left, right = 1 - here, start, stop - 1
            target, column = queries[np.uintp(here)], codes[:, np.uint32(at[FEATURE])]
            rule, cut = at[RULE], at[CUT]
            for i in range(np.uintp(start), np.uintp(stop)):
                query = source[i]
                side = goes_right(rule, cut, trees.level_sets, column[query])
                target[np.uintp(left)] = target[np.uintp(right)] = query
                left, right = left + 1 - side, right - side
            entry, all_right = stack[np.uintp(waiting)], left == start
            entry[0], entry[1], entry[2], entry[3] = at[LEFT] + 1, left, stop, here
            waiting += (left < stop) & (not all_right)
            node, stop = at[LEFT] + all_right, stop if all_right else left
