"""Arithmetic on matrix rows that are padded to a multiple of eight numbers.

Rows are too short for LLVM's loop vectorizer, so the vector instructions are written out. LLVM
splits them to fit whatever the processor has.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ctmcore._kernels.jit import inlined

LANES = 8
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)
_LANE_NUMBERS = ir.VectorType(ir.IntType(32), LANES)
_FUSED = ("contract",)


def padded(size: int) -> int:
    return -(-size // LANES) * LANES


def aligned_zeros(rows: int, width: int) -> np.ndarray:
    """A matrix whose rows start on cache lines; a vector across two costs twice as much."""
    memory = np.zeros(rows * width + LANES)
    skip = -memory.ctypes.data // memory.itemsize % LANES
    return memory[skip : skip + rows * width].reshape(rows, width)


def _address(context: Any, builder: Any, kind: Any, matrix: Any, row: Any, column: Any) -> Any:
    array = context.make_array(kind)(context, builder, matrix)
    pointer = cgutils.get_item_pointer(context, builder, kind, array, [row, column])
    return builder.bitcast(pointer, _VECTOR.as_pointer())


def _shuffled(builder: Any, vector: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.Constant(_LANE_NUMBERS, lanes))


@intrinsic
def _dot(_: Any, a: Any, i: Any, b: Any, j: Any, column: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        left = builder.load(_address(context, builder, a, args[0], args[1], args[4]), align=8)
        right = builder.load(_address(context, builder, b, args[2], args[3], args[4]), align=8)
        total = builder.fmul(left, right)
        for distance in (4, 2, 1):
            partners = [lane ^ distance for lane in range(LANES)]
            total = builder.fadd(total, _shuffled(builder, total, partners))
        return builder.extract_element(total, ir.IntType(32)(0))

    return types.float64(a, types.intp, b, types.intp, types.intp), generate


@intrinsic
def _combine(
    _: Any, out: Any, k: Any, x: Any, a: Any, i: Any, y: Any, b: Any, j: Any, column: Any
) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def scaled(factor: Any, kind: Any, matrix: Any, row: Any) -> Any:
            first = builder.insert_element(ir.Constant(_VECTOR, None), factor, ir.IntType(32)(0))
            vector = builder.load(_address(context, builder, kind, matrix, row, args[8]), align=8)
            return builder.fmul(_shuffled(builder, first, [0] * LANES), vector, flags=_FUSED)

        left, right = scaled(args[2], a, args[3], args[4]), scaled(args[5], b, args[6], args[7])
        target = _address(context, builder, out, args[0], args[1], args[8])
        builder.store(builder.fadd(left, right, flags=_FUSED), target, align=8)

    index, number = types.intp, types.float64
    return types.void(out, index, number, a, index, number, b, index, index), generate


@intrinsic
def _clear(_: Any, out: Any, k: Any, column: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(ir.Constant(_VECTOR, None), _address(context, builder, out, *args), align=8)

    return types.void(out, types.intp, types.intp), generate


@inlined
def dot(a: np.ndarray, i: int, b: np.ndarray, j: int) -> float:
    """a[i] · b[j]"""
    total, column = _dot(a, i, b, j, 0), LANES
    while column < a.shape[1]:
        total += _dot(a, i, b, j, column)
        column += LANES
    return total


@inlined
def combine(
    out: np.ndarray, k: int, x: float, a: np.ndarray, i: int, y: float, b: np.ndarray, j: int
) -> None:
    """out[k] = x a[i] + y b[j]"""
    _combine(out, k, x, a, i, y, b, j, 0)
    column = LANES
    while column < out.shape[1]:
        _combine(out, k, x, a, i, y, b, j, column)
        column += LANES


@inlined
def add_scaled(out: np.ndarray, k: int, x: float, a: np.ndarray, i: int) -> None:
    """out[k] += x a[i]"""
    _combine(out, k, x, a, i, 1.0, out, k, 0)
    column = LANES
    while column < out.shape[1]:
        _combine(out, k, x, a, i, 1.0, out, k, column)
        column += LANES


@inlined
def clear(out: np.ndarray, k: int) -> None:
    """out[k] = 0"""
    _clear(out, k, 0)
    column = LANES
    while column < out.shape[1]:
        _clear(out, k, column)
        column += LANES
