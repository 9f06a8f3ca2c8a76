"""A SIMD vector of eight doubles, with arithmetic, for loops too short for the compiler to vectorise well.

LLVM maps the vector onto whatever vector registers the processor has. Loads and stores are not
bounds-checked, so the arrays must come from `allocate_padded`.
"""

import operator
from collections.abc import Callable

import numpy as np
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model

from stabviz.kernels.algebra import Array
from stabviz.kernels.numba_internals import (
    AbstractTemplate,
    NumbaObject,
    get_or_insert_function,
    infer_global,
    ir,
)

VECTOR_WIDTH = 8
_LLVM_VECTOR = ir.VectorType(ir.DoubleType(), VECTOR_WIDTH)
_LLVM_INT32 = ir.IntType(32)
_FASTMATH_FLAGS = ("contract", "nsz")
# Kernels call an intrinsic without its first argument, which type checkers cannot know.
_intrinsic: Callable[[NumbaObject], Callable[..., NumbaObject]] = intrinsic


class _VectorType(types.Type):
    """The numba type of a SIMD vector."""


_VECTOR = _VectorType("SimdVector")
register_model(_VectorType)(lambda manager, vector: models.PrimitiveModel(manager, vector, _LLVM_VECTOR))


def allocate_padded(*shape: int) -> Array:
    """Return zeros whose last axis is padded to a multiple of `VECTOR_WIDTH`, aligned to a cache line."""
    shape = (*shape[:-1], (shape[-1] // VECTOR_WIDTH + 1) * VECTOR_WIDTH)
    size = int(np.prod(shape))
    buffer = np.zeros(size + VECTOR_WIDTH)
    offset = -(buffer.ctypes.data // 8) % VECTOR_WIDTH
    return buffer[offset : offset + size].reshape(shape)


def _build_pointer(
    context: NumbaObject, builder: NumbaObject, signature: NumbaObject, arguments: NumbaObject
) -> NumbaObject:
    """Emit a vector pointer to flat index ``arguments[1]`` of the array ``arguments[0]``."""
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    return builder.bitcast(builder.gep(array.data, [arguments[1]]), _LLVM_VECTOR.as_pointer())


@_intrinsic
def load_vector(typing_context: NumbaObject, array: NumbaObject, start: NumbaObject) -> NumbaObject:
    """Return the vector at flat index `start` of a contiguous array."""

    def generate_code(
        context: NumbaObject, builder: NumbaObject, signature: NumbaObject, arguments: NumbaObject
    ) -> NumbaObject:
        return builder.load(_build_pointer(context, builder, signature, arguments), align=8)

    return _VECTOR(array, types.intp), generate_code


@_intrinsic
def store_vector(
    typing_context: NumbaObject, array: NumbaObject, start: NumbaObject, vector: NumbaObject
) -> NumbaObject:
    """Write `vector` at flat index `start` of a contiguous array."""

    def generate_code(
        context: NumbaObject, builder: NumbaObject, signature: NumbaObject, arguments: NumbaObject
    ) -> NumbaObject:
        builder.store(arguments[2], _build_pointer(context, builder, signature, arguments), align=8)
        return context.get_dummy_value()

    return types.none(array, types.intp, _VECTOR), generate_code


@_intrinsic
def broadcast_scalar(typing_context: NumbaObject, scalar: NumbaObject) -> NumbaObject:
    """Return a vector with `scalar` in every element."""

    def generate_code(
        context: NumbaObject, builder: NumbaObject, signature: NumbaObject, arguments: NumbaObject
    ) -> NumbaObject:
        first = builder.insert_element(_LLVM_VECTOR(None), arguments[0], _LLVM_INT32(0))
        return builder.shuffle_vector(first, first, ir.VectorType(_LLVM_INT32, VECTOR_WIDTH)(None))

    return _VECTOR(types.float64), generate_code


@_intrinsic
def reduce_max(typing_context: NumbaObject, vector: NumbaObject) -> NumbaObject:
    """Return the largest element of `vector`."""

    def generate_code(
        context: NumbaObject, builder: NumbaObject, signature: NumbaObject, arguments: NumbaObject
    ) -> NumbaObject:
        function_type = ir.FunctionType(ir.DoubleType(), [_LLVM_VECTOR])
        name = f"llvm.vector.reduce.fmax.v{VECTOR_WIDTH}f64"
        reduction = get_or_insert_function(builder.module, function_type, name)
        return builder.call(reduction, arguments, fastmath=("nnan",))

    return types.float64(_VECTOR), generate_code


def take_max(a: NumbaObject, b: NumbaObject) -> NumbaObject:
    """Return the elementwise maximum of two vectors."""


def is_greater(a: NumbaObject, b: NumbaObject) -> NumbaObject:
    """Return a vector that is 1.0 where a > b, and 0.0 elsewhere."""


def _define_operator(function: Callable[..., object], emit: Callable[..., NumbaObject]) -> None:
    """Compile ``function(a, b)`` on two vectors to the instructions of ``emit(builder, a, b)``."""

    @infer_global(function)
    class Template(AbstractTemplate):
        def generic(self, arguments: NumbaObject, keywords: NumbaObject) -> NumbaObject:
            return _VECTOR(*arguments) if arguments == (_VECTOR, _VECTOR) else None

    register_lowering = lower_builtin(function, _VectorType, _VectorType)
    register_lowering(lambda context, builder, signature, operands: emit(builder, *operands))


_define_operator(operator.add, lambda builder, a, b: builder.fadd(a, b, flags=_FASTMATH_FLAGS))
_define_operator(operator.sub, lambda builder, a, b: builder.fsub(a, b, flags=_FASTMATH_FLAGS))
_define_operator(operator.mul, lambda builder, a, b: builder.fmul(a, b, flags=_FASTMATH_FLAGS))
_define_operator(operator.truediv, lambda builder, a, b: builder.fdiv(a, b, flags=_FASTMATH_FLAGS))
_define_operator(take_max, lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
_define_operator(
    is_greater, lambda builder, a, b: builder.uitofp(builder.fcmp_ordered(">", a, b), _LLVM_VECTOR)
)
