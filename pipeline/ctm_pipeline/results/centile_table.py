"""A cube's quantiles as a growth chart prints them: a row for each cell, a column per centile."""

from collections.abc import Collection

import pandas as pd


def centile_table(tidy: pd.DataFrame, n_axes: int, about_a_cell: Collection[str]) -> pd.DataFrame:
    """The wide form of a table of quantiles, whose columns start with the axes and the quantile.

    The estimates become the columns `P3`, `P50` and so on. The bands stay behind in the tidy table,
    but every caution is kept: it holds for a row if it holds for any of the row's centiles.
    """
    probabilities = tidy.iloc[:, n_axes].unique()
    cells = tidy.iloc[:: len(probabilities)].reset_index(drop=True)
    names = [f"P{100 * probability:.10g}" for probability in probabilities]
    centiles = pd.DataFrame(tidy["value"].to_numpy().reshape(len(cells), -1), columns=names)
    about = cells.iloc[:, n_axes + 1 :]
    about = about[[name for name in about if name in about_a_cell or name.startswith("flagged_")]]
    for name in tidy.iloc[:, n_axes + 1 :].select_dtypes(bool):
        about = about.assign(**{name: tidy[name].to_numpy().reshape(len(cells), -1).any(axis=1)})
    return pd.concat([cells.iloc[:, :n_axes], centiles, about], axis=1)
