"""Asks for memory before a kernel needs it. A request's rows lie far apart, and the waits then overlap."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core.cgutils import get_or_insert_function
from numba.extending import intrinsic

# These are the options of llvm.prefetch.
_FOR_READING = 0
_INTO_EVERY_CACHE = 3
_AS_DATA = 1


def _prefetch(_: Any, array: Any, index: Any) -> Any:
    """Returns the signature and the code generator of the intrinsic, as numba asks for them."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array_value, index_value = arguments
        data = context.make_array(signature.args[0])(context, builder, array_value).data
        byte_pointer = ir.IntType(8).as_pointer()
        int32 = ir.IntType(32)
        function_type = ir.FunctionType(ir.VoidType(), [byte_pointer, int32, int32, int32])
        address = builder.bitcast(builder.gep(data, [index_value]), byte_pointer)
        function = get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        builder.call(function, [address, int32(_FOR_READING), int32(_INTO_EVERY_CACHE), int32(_AS_DATA)])
        return context.get_dummy_value()

    return types.none(array, types.int64), generate


# A kernel calls prefetch(array, index), where the index counts elements of the flattened array.
# It cannot fault.
prefetch: Any = intrinsic(_prefetch)
