"""Ranges as readers know them: "20–29". A stored cube says "[20, 30)", which programs select by."""

import math

import numpy as np
import xarray as xr


def readable(cube: xr.Dataset, whole: xr.Dataset | None = None) -> xr.Dataset:
    """The cube with its ranges renamed. For a contrast, `whole` is the cube that it came from."""
    renamed = {}
    for axis in cube.attrs["axes"]:
        if names := _range_names(cube, axis):
            labels = np.array([names.get(each, each) for each in cube[axis].values], dtype=object)
            renamed[axis] = (axis, labels, cube[axis].attrs)
    cube = cube.assign_coords(renamed)
    for axis in whole.attrs["axes"] if whole is not None else ():
        if whole is not None and axis not in cube.attrs["axes"]:
            names = _range_names(whole, axis)
            sides = {end: cube.attrs[end] for end in ("level", "minus")}
            cube = cube.assign_attrs({end: names.get(side, side) for end, side in sides.items()})
    return cube


def _range_names(cube: xr.Dataset, axis: str) -> dict[str, str]:
    """By the stored name. A margin, or a range with an open end, keeps its own."""
    if f"{axis}_from" not in cube.coords:
        return {}
    lows, highs = (cube[f"{axis}_{end}"].values for end in ("from", "to"))
    is_whole = cube[axis].attrs.get("whole_numbers", False)
    return {
        name: _range_name(low, high, name.endswith("]"), is_whole)
        for name, low, high in zip(cube[axis].values, lows, highs, strict=True)
        if math.isfinite(low) and math.isfinite(high)
    }


def _range_name(low: float, high: float, includes_high: bool, is_whole: bool) -> str:
    if is_whole and low % 1 == high % 1 == 0 and not includes_high:
        high, includes_high = high - 1, True
    first, last = (f"{end:.15g}".replace("-", "−") for end in (low, high))
    if not includes_high:
        return f"{first} to under {last}"
    return first if low == high else f"{first}{' to ' if low < 0 else '–'}{last}"
