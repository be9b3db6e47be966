"""Sixteen float32 numbers that numba keeps in vector registers.

A splat covers only a few pixels of a row, too few for the compiler to vectorise the loop by itself. With this type the
kernels say it outright. LLVM lowers it to whatever the processor has. Arithmetic and comparisons work lane by lane and
broadcast a scalar over the lanes; a comparison gives a mask for `where` and `&`.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

LANES = 16
_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_BITS = ir.VectorType(ir.IntType(1), LANES)
_FAST = ("contract", "nsz")


class _LanesType(types.Type):
    pass


_lanes, _mask = _LanesType("vggd_lanes"), _LanesType("vggd_mask")


@register_model(_LanesType)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: _LanesType) -> None:
        super().__init__(manager, numba_type, _FLOATS if numba_type == _lanes else _BITS)


def _broadcast(context: Any, builder: Any, value: Any, numba_type: Any) -> Any:
    if isinstance(numba_type, _LanesType):
        return value
    scalar = context.cast(builder, value, numba_type, types.float32)
    first = builder.insert_element(_FLOATS(None), scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))


def _lanewise(result: Any, emit: Callable[..., Any], *operands: Any) -> tuple[Any, Callable[..., Any]]:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(builder, *(_broadcast(context, builder, *pair) for pair in zip(values, signature.args)))

    return result(*operands), generate


def _define(operators: list[Any], result: Any, emit: Callable[..., Any]) -> None:
    lowered: Any = intrinsic(lambda _, a, b: _lanewise(result, emit, a, b))

    def choose(a: Any, b: Any) -> Any:
        if isinstance(a, _LanesType) or isinstance(b, _LanesType):

            def apply(a: Any, b: Any) -> Any:
                return lowered(a, b)

            return apply
        return None

    for name in operators:
        overload(name)(choose)


_define([operator.add, operator.iadd], _lanes, lambda builder, a, b: builder.fadd(a, b, flags=_FAST))
_define([operator.sub], _lanes, lambda builder, a, b: builder.fsub(a, b, flags=_FAST))
_define([operator.mul], _lanes, lambda builder, a, b: builder.fmul(a, b, flags=_FAST))
_define([operator.truediv], _lanes, lambda builder, a, b: builder.fdiv(a, b))
_define([operator.lt], _mask, lambda builder, a, b: builder.fcmp_ordered("<", a, b))
_define([operator.gt], _mask, lambda builder, a, b: builder.fcmp_ordered(">", a, b))
_define([operator.ge], _mask, lambda builder, a, b: builder.fcmp_ordered(">=", a, b))
_define([operator.eq], _mask, lambda builder, a, b: builder.fcmp_ordered("==", a, b))
_define([operator.and_], _mask, lambda builder, a, b: builder.and_(a, b))


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    return builder.bitcast(builder.gep(data, [values[1]]), _FLOATS.as_pointer())


def _load(_: Any, array: Any, offset: Any) -> Any:
    """Sixteen numbers from a flat offset into a contiguous float32 array. Bounds are not checked."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature, values), align=4, typ=_FLOATS)

    return _lanes(array, offset), generate


def _load_strided(_: Any, array: Any, offset: Any, stride: Any, count: Any) -> Any:
    """`count` numbers that lie `stride` apart. The last fills the remaining lanes."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, values[0]).data
        place, step, left = values[1:]
        lanes = _FLOATS(None)
        for lane in range(LANES):
            number = builder.load(builder.gep(data, [place]), typ=ir.FloatType())
            lanes = builder.insert_element(lanes, number, ir.IntType(32)(lane))
            place = builder.select(builder.icmp_signed(">", left, left.type(lane + 1)), builder.add(place, step), place)
        return lanes

    return _lanes(array, types.int64, types.int64, types.int64), generate


def _store(_: Any, array: Any, offset: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, signature, values), align=4)

    return types.void(array, offset, value), generate


def _add_lanes(builder: Any, value: Any) -> Any:
    kind = ir.FunctionType(ir.FloatType(), [ir.FloatType(), _FLOATS])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.vector.reduce.fadd.v{LANES}f32")
    return builder.call(function, [ir.FloatType()(0), value], fastmath=(*_FAST, "reassoc"))


def _any_lane(builder: Any, mask: Any) -> Any:
    return builder.icmp_unsigned("!=", builder.bitcast(mask, ir.IntType(LANES)), ir.IntType(LANES)(0))


def _llvm_function(name: str) -> Any:
    def call(builder: Any, value: Any) -> Any:
        kind = ir.FunctionType(_FLOATS, [_FLOATS])
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{LANES}f32"), [value])

    return intrinsic(lambda _, a: _lanewise(_lanes, call, a))


def _choose(comparison: str) -> Any:
    """The first where the comparison holds, and else the second: also where either is NaN."""
    return intrinsic(
        lambda _, a, b: _lanewise(
            _lanes, lambda builder, a, b: builder.select(builder.fcmp_ordered(comparison, a, b), a, b), a, b
        )
    )


sqrt, log, floor, ceil, absolute = map(_llvm_function, ("sqrt", "log", "floor", "ceil", "fabs"))
minimum, maximum = _choose("<"), _choose(">")
load_strided: Any = intrinsic(_load_strided)
load: Any = intrinsic(_load)
store: Any = intrinsic(_store)
broadcast: Any = intrinsic(lambda _, a: _lanewise(_lanes, lambda _, value: value, a))
total: Any = intrinsic(lambda _, a: _lanewise(types.float32, _add_lanes, a))
any_lane: Any = intrinsic(lambda _, a: _lanewise(types.boolean, _any_lane, a))
where: Any = intrinsic(lambda _, mask, a, b: _lanewise(_lanes, lambda builder, *xs: builder.select(*xs), mask, a, b))
