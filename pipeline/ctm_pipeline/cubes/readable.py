"""Ranges as readers know them: "20–29". A stored cube says "[20, 30)", which programs select by."""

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
    if whole is None:
        return cube
    (dropped,) = set(whole.attrs["axes"]) - set(cube.attrs["axes"])
    names, sides = _range_names(whole, dropped), {k: cube.attrs[k] for k in ("level", "minus")}
    return cube.assign_attrs({end: names.get(side, side) for end, side in sides.items()})


def _range_names(cube: xr.Dataset, axis: str) -> dict[str, str]:
    """By the stored name. A margin, a range with an open end and a renamed one keep their own."""
    if f"{axis}_from" not in cube.coords:
        return {}
    lows, highs = (cube[f"{axis}_{end}"].values for end in ("from", "to"))
    is_whole = cube[axis].attrs.get("whole_numbers", False)
    return {
        name: _range_name(low, high, name.endswith("]"), is_whole)
        for name, low, high in zip(cube[axis].values, lows, highs, strict=True)
        if name.startswith("[")
    }


def _range_name(low: float, high: float, includes_high: bool, is_whole: bool) -> str:
    if is_whole and low % 1 == high % 1 == 0 and not includes_high:
        high, includes_high = high - 1, True
    first, last = (f"{end:.15g}".replace("-", "−") for end in (low, high))
    if not includes_high:
        return f"{first} to under {last}"
    return first if low == high else f"{first}{' to ' if low < 0 else '–'}{last}"
