"""A fitted tree in words and tables."""

import numpy as np
import pandas as pd

from ctmcore._kernels.nodes import CUT, FEATURE, LEFT, LEVEL_SET, MISSING_RIGHT, RULE
from ctmcore.distribution import Status
from ctmcore.errors import InputError
from ctmcore.features import Features
from ctmcore.tree import FittedTree

_LEVELS_NAMED = 12


def node_tests(model: FittedTree, features: Features, node: int) -> pd.DataFrame:
    if not 0 <= node < len(model.tests):
        raise InputError(f"The tree has the nodes 0 to {len(model.tests) - 1}, not {node}")
    statistic, df, log_p = model.tests[node].T
    table = pd.DataFrame(
        {
            "statistic": statistic,
            "df": df.astype(int),
            "p_value": _adjusted(model.tests[node]),
            "p_unadjusted": np.exp(log_p),
        },
        index=pd.Index([features.names[j] for j in model.bins.positions], name="covariate"),
    )
    return table.iloc[np.argsort(model.bins.positions)]


def node_table(model: FittedTree, features: Features) -> pd.DataFrame:
    """One row for each node, depth first."""
    nodes, sizes, is_leaf = model.tree.nodes, model.tree.sizes, model.tree.is_leaf
    records = []
    waiting = [(0, -1, 0, "")]
    while waiting:
        node, parent, depth, condition = waiting.pop()
        covariate, p_value = None, np.nan
        if not is_leaf[node]:
            column = nodes[node, FEATURE]
            covariate = features.names[model.bins.positions[column]]
            p_value = _adjusted(model.tests[node])[column]
            conditions = _conditions(model, features, node)
            waiting += [(nodes[node, LEFT] + s, node, depth + 1, conditions[s]) for s in (1, 0)]
        records.append(
            (node, parent, depth, condition, sizes[node], is_leaf[node], covariate, p_value)
        )
    names = ["node", "parent", "depth", "condition", "rows", "is_leaf", "covariate", "p_value"]
    return pd.DataFrame(records, columns=names).set_index("node")


def leaf_table(model: FittedTree, features: Features) -> pd.DataFrame:
    nodes = node_table(model, features)
    paths: dict[int, list[str]] = {-1: []}
    for node, parent, condition in zip(nodes.index, nodes.parent, nodes.condition, strict=True):
        wrapped = f"({condition})" if condition.endswith(" or missing") else condition
        paths[node] = paths[parent] + [wrapped] * bool(condition)
    leaves, distribution = model.leaf_nodes, model.leaf_distribution()
    columns = {
        "rule": [" and ".join(paths[leaf]) or "all rows" for leaf in leaves],
        "rows": model.tree.sizes[leaves],
        "weight_share": model.weight_shares,
        **dict(
            zip(("q10", "median", "q90"), distribution.quantile([0.1, 0.5, 0.9]).T, strict=True)
        ),
    }
    if distribution.effects is not None:
        columns |= {f"effect of {name}": e.to_numpy() for name, e in distribution.effect().items()}
    columns["status"] = [str(Status(int(status)).name).lower() for status in distribution.status]
    return pd.DataFrame(columns, index=pd.Index(leaves, name="node"))


def rules_text(model: FittedTree, features: Features) -> str:
    leaves = leaf_table(model, features)
    effects = [name for name in leaves.columns if name.startswith("effect of ")]
    lines = []
    for node in node_table(model, features).itertuples():
        if node.is_leaf:
            leaf = leaves.loc[node.Index]
            facts = [f"{name} {_short(leaf[name])}" for name in ("median", *effects)]
            facts += [leaf.status] * (leaf.status != "ok")
        else:
            p_value = "< 0.001" if node.p_value < 0.001 else f"= {node.p_value:.3f}"
            facts = [f"split on {node.covariate}, p {p_value}"]
        lines.append(
            f"{'|   ' * node.depth}[{node.Index}] {node.condition or 'root'} "
            f"({node.rows:,} rows): {', '.join(facts)}"
        )
    return "\n".join(lines)


def _short(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def _adjusted(tests: np.ndarray) -> np.ndarray:
    """Bonferroni's correction, over the covariates that vary in the node."""
    _, df, log_p = tests.T
    return np.minimum(np.exp(log_p) * max(np.count_nonzero(df), 1), 1)


def _conditions(model: FittedTree, features: Features, node: int) -> tuple[str, str]:
    """What leads to the left and to the right child."""
    index, cut, rule = model.tree.nodes[node, [FEATURE, CUT, RULE]]
    column, binning = features.columns[model.bins.positions[index]], model.bins.binnings[index]
    name, missing_right = column.name, rule == MISSING_RIGHT
    if rule == LEVEL_SET:
        codes = binning.codes(np.arange(len(column.levels), dtype=float))
        bits = np.unpackbits(
            model.tree.level_sets[cut : cut + len(codes) // 8 + 1], bitorder="little"
        )
        levels, missing_right = np.array(column.levels, dtype=object), bool(bits[0])
        sides = [_among(name, levels[bits[codes] == side]) for side in (0, 1)]
    elif cut == 0:
        return f"{name} is missing", f"{name} is not missing"
    else:
        edge = binning.edges[cut - 1]
        limit = column.levels[int(edge)] if column.levels else f"{edge:.10g}"
        sides = [f"{name} <= {limit}", f"{name} > {limit}"]
    if model.incomplete[index]:
        side = int(missing_right)
        sides[side] = f"{sides[side]} or missing" if sides[side] else f"{name} is missing"
    return sides[0], sides[1]


def _among(name: str, levels: np.ndarray) -> str:
    if len(levels) < 2:
        return f"{name} = {levels[0]}" if len(levels) else ""
    more = f" and {len(levels) - _LEVELS_NAMED} more" if len(levels) > _LEVELS_NAMED else ""
    return f"{name} in {{{', '.join(map(str, levels[:_LEVELS_NAMED]))}{more}}}"
