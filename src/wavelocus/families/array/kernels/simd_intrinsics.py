"""The innermost step of delay and sum, in vector instructions that the compiler does not generate from a loop."""

from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

VECTOR_WIDTH = 4
"""Points per call: their complex values fill 256 bits."""
_FLOAT, _INDEX = ir.FloatType(), ir.IntType(32)


def _add_interpolated(_: Any, total: Any, profile: Any, index: Any, low: Any, high: Any, first: Any) -> tuple[Any, Any]:
    """``total[p] += low[p] * profile[index[p]] + high[p] * profile[index[p] + 1]`` for VECTOR_WIDTH points.

    ``p`` starts at ``first``. The arrays are contiguous: ``total`` and ``profile`` complex64, ``index`` uint32,
    ``low`` and ``high`` float32.
    """
    signature = types.void(total, profile, index, low, high, types.intp)

    def generate_code(context: Any, builder: ir.IRBuilder, _: Any, arguments: Sequence[Any]) -> None:
        *arrays, first = arguments
        total, profile, index, low, high = (
            context.make_array(array_type)(context, builder, array).data
            for array_type, array in zip(signature.args, arrays, strict=False)
        )

        def get_pointer(array: ir.Value, offset: ir.Value, count: int) -> ir.Value:
            return builder.bitcast(builder.gep(array, [offset]), ir.VectorType(_FLOAT, count).as_pointer())

        def load_vector(array: ir.Value, offset: ir.Value, count: int) -> ir.Value:
            return builder.load(get_pointer(array, offset, count), align=4)

        def shuffle_lanes(left: ir.Value, right: ir.Value, lanes: Sequence[int]) -> ir.Value:
            return builder.shuffle_vector(left, right, ir.VectorType(_INDEX, len(lanes))(list(lanes)))

        # One load fetches a sample and the next, as (real, imaginary, real, imaginary).
        starts = (builder.load(builder.gep(index, [builder.add(first, first.type(n))])) for n in range(VECTOR_WIDTH))
        pairs = [load_vector(profile, builder.zext(start, first.type), 4) for start in starts]
        even, odd = shuffle_lanes(pairs[0], pairs[2], range(8)), shuffle_lanes(pairs[1], pairs[3], range(8))
        sums = load_vector(total, first, 2 * VECTOR_WIDTH)
        for weights, part in ((load_vector(low, first, VECTOR_WIDTH), 0), (load_vector(high, first, VECTOR_WIDTH), 2)):
            samples = shuffle_lanes(even, odd, [lane + part for lane in (0, 1, 8, 9, 4, 5, 12, 13)])
            doubled = shuffle_lanes(weights, weights, [lane // 2 for lane in range(2 * VECTOR_WIDTH)])
            sums = builder.fadd(sums, builder.fmul(doubled, samples, flags=["contract"]), flags=["contract"])
        builder.store(sums, get_pointer(total, first, 2 * VECTOR_WIDTH), align=4)

    return signature, generate_code


add_interpolated: Callable[..., None] = intrinsic(_add_interpolated)
