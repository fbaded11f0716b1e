"""Asks for memory before a kernel needs it. A request's rows lie far apart, and the waits then overlap."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core.cgutils import get_or_insert_function
from numba.extending import intrinsic


def _prefetch(_: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        byte, number = ir.IntType(8).as_pointer(), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [byte, number, number, number])
        address = builder.bitcast(builder.gep(data, [arguments[1]]), byte)
        # For reading, into every cache, as data.
        builder.call(
            get_or_insert_function(builder.module, kind, "llvm.prefetch.p0"),
            [address, *map(number, (0, 3, 1))],
        )
        return context.get_dummy_value()

    return types.none(array, types.int64), generate


# prefetch(array, index) in a kernel, where the index counts elements of the flattened array. It cannot fault.
prefetch: Any = intrinsic(_prefetch)
