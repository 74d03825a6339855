"""Arithmetic on matrix rows that are padded to a multiple of eight numbers.

Rows are too short for LLVM's loop vectorizer, so the vector instructions are written out. LLVM
splits them to fit whatever the processor has. A `Vector` is eight numbers in registers.

Stored runs must repeat bit for bit, so it matters which operations round: `fused` rounds once
where the processor can, and the others are never merged with their neighbors.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from ctmcore._kernels.jit import inlined

LANES = 8
WORDS_AT_ONCE = 4
_NUMBERS = ir.VectorType(ir.DoubleType(), LANES)
_WORDS = ir.VectorType(ir.IntType(64), WORDS_AT_ONCE)
_FUSED = ("contract",)


class Vector(types.Type):
    pass


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _NUMBERS)


_VECTOR, _INDEX, _NUMBER = Vector("Vector"), types.intp, types.float64


def padded(size: int, unit: int = LANES) -> int:
    return -(-size // unit) * unit


def aligned_zeros(rows: int, width: int) -> np.ndarray:
    """A matrix whose rows start on cache lines; a vector across two costs twice as much."""
    memory = np.zeros(rows * width + LANES)
    skip = -memory.ctypes.data // memory.itemsize % LANES
    return memory[skip : skip + rows * width].reshape(rows, width)


def _address(context: Any, builder: Any, kind: Any, place: Any, of: Any = _NUMBERS) -> Any:
    matrix, *index = place
    array = context.make_array(kind)(context, builder, matrix)
    pointer = cgutils.get_item_pointer(context, builder, kind, array, index)
    return builder.bitcast(pointer, of.as_pointer())


def _shuffled(builder: Any, vector: Any, lanes: list[int]) -> Any:
    numbers = ir.Constant(ir.VectorType(ir.IntType(32), len(lanes)), lanes)
    return builder.shuffle_vector(vector, vector, numbers)


def _repeated(builder: Any, number: Any) -> Any:
    first = builder.insert_element(ir.Constant(_NUMBERS, None), number, ir.IntType(32)(0))
    return _shuffled(builder, first, [0] * LANES)


@intrinsic
def opaque(_: Any, number: Any) -> Any:
    """The same integer, but LLVM does not know that.

    It then neither unrolls a loop that seldom runs, nor turns arithmetic back into a branch.
    """

    def generate(_: Any, builder: Any, __: Any, args: Any) -> Any:
        kind = ir.FunctionType(args[0].type, [args[0].type])
        return builder.asm(kind, "", "=r,0", args, side_effect=False)

    return _INDEX(_INDEX), generate


@intrinsic
def load(_: Any, a: Any, i: Any, column: Any) -> Any:
    """a[i, column : column + 8]"""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, a, args), align=8)

    return _VECTOR(a, _INDEX, _INDEX), generate


@intrinsic
def store(_: Any, out: Any, k: Any, column: Any, vector: Any) -> Any:
    """out[k, column : column + 8] = vector"""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        builder.store(args[3], _address(context, builder, out, args[:3]), align=8)

    return types.void(out, _INDEX, _INDEX, _VECTOR), generate


@intrinsic
def store_half(_: Any, out: Any, k: Any, column: Any, vector: Any) -> Any:
    """out[k, column : column + 4] = vector[:4]. LLVM then drops all work on the other half."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        half = _shuffled(builder, args[3], list(range(LANES // 2)))
        builder.store(half, _address(context, builder, out, args[:3], half.type), align=8)

    return types.void(out, _INDEX, _INDEX, _VECTOR), generate


@intrinsic
def copy_words(_: Any, out: Any, k: Any, i: Any, column: Any) -> Any:
    """out[k, column : column + 4] = out[i, column : column + 4], for 64-bit integers."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        target, source = (
            _address(context, builder, out, (args[0], row, args[3]), _WORDS) for row in args[1:3]
        )
        builder.store(builder.load(source, align=8), target, align=8)

    return types.void(out, _INDEX, _INDEX, _INDEX), generate


@intrinsic
def zeros(_: Any) -> Any:
    return _VECTOR(), lambda *_: ir.Constant(_NUMBERS, None)


@intrinsic
def repeated(_: Any, x: Any) -> Any:
    return _VECTOR(_NUMBER), lambda _, builder, __, args: _repeated(builder, args[0])


@intrinsic
def plus(_: Any, u: Any, v: Any) -> Any:
    return _VECTOR(_VECTOR, _VECTOR), lambda _, builder, __, args: builder.fadd(*args)


@intrinsic
def product(_: Any, u: Any, v: Any) -> Any:
    return _VECTOR(_VECTOR, _VECTOR), lambda _, builder, __, args: builder.fmul(*args)


@intrinsic
def times(_: Any, x: Any, v: Any) -> Any:
    def generate(_: Any, builder: Any, __: Any, args: Any) -> Any:
        return builder.fmul(_repeated(builder, args[0]), args[1])

    return _VECTOR(_NUMBER, _VECTOR), generate


@intrinsic
def fused(_: Any, x: Any, v: Any, total: Any) -> Any:
    """x v + total"""

    def generate(_: Any, builder: Any, __: Any, args: Any) -> Any:
        product = builder.fmul(_repeated(builder, args[0]), args[1], flags=_FUSED)
        return builder.fadd(product, args[2], flags=_FUSED)

    return _VECTOR(_NUMBER, _VECTOR, _VECTOR), generate


@intrinsic
def mixed_cubic(_: Any, x: Any, y: Any, v: Any, t: Any) -> Any:
    """The value and the slope at t of the cubic with the coefficients x v[:4] + y v[4:]."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def fuse(a: Any, b: Any, c: Any) -> Any:
            return builder.fadd(builder.fmul(a, b, flags=_FUSED), c, flags=_FUSED)

        x, y, v, t = args
        second = builder.fmul(_repeated(builder, y), _shuffled(builder, v, [4, 5, 6, 7] * 2))
        mixed = fuse(_repeated(builder, x), v, second)
        c0, c1, c2, c3 = (builder.extract_element(mixed, ir.IntType(32)(k)) for k in range(4))
        linear = fuse(c3, t, c2)
        quadratic = fuse(linear, t, c1)
        both = fuse(quadratic, t, c0), fuse(fuse(c3, t, linear), t, quadratic)
        return context.make_tuple(builder, signature.return_type, both)

    return types.UniTuple(_NUMBER, 2)(_NUMBER, _NUMBER, _VECTOR, _NUMBER), generate


@intrinsic
def inner(_: Any, u: Any, v: Any) -> Any:
    """u · v"""

    def generate(_: Any, builder: Any, __: Any, args: Any) -> Any:
        total = builder.fmul(*args)
        for distance in (4, 2, 1):
            partners = [lane ^ distance for lane in range(LANES)]
            total = builder.fadd(total, _shuffled(builder, total, partners))
        return builder.extract_element(total, ir.IntType(32)(0))

    return _NUMBER(_VECTOR, _VECTOR), generate


@inlined
def dot(a: np.ndarray, i: int, b: np.ndarray, j: int) -> float:
    """a[i] · b[j]"""
    total, column = inner(load(a, i, 0), load(b, j, 0)), LANES
    while column < a.shape[1]:
        total += inner(load(a, i, column), load(b, j, column))
        column = opaque(column + LANES)
    return total


@inlined
def set_scaled(out: np.ndarray, k: int, x: float, a: np.ndarray, i: int) -> None:
    """out[k] = x a[i]"""
    store(out, k, 0, times(x, load(a, i, 0)))
    column = LANES
    while column < out.shape[1]:
        store(out, k, column, times(x, load(a, i, column)))
        column = opaque(column + LANES)


@inlined
def add_scaled(out: np.ndarray, k: int, x: float, a: np.ndarray, i: int) -> None:
    """out[k] += x a[i]"""
    store(out, k, 0, fused(x, load(a, i, 0), load(out, k, 0)))
    column = LANES
    while column < out.shape[1]:
        store(out, k, column, fused(x, load(a, i, column), load(out, k, column)))
        column = opaque(column + LANES)


@inlined
def clear(out: np.ndarray, k: int) -> None:
    """out[k] = 0"""
    store(out, k, 0, zeros())
    column = LANES
    while column < out.shape[1]:
        store(out, k, column, zeros())
        column = opaque(column + LANES)
