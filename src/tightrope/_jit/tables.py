"""Teaches numba to read a `State`'s table and to call its steps."""

from functools import cache
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.imputils import lower_builtin, lower_getattr_generic, lower_setattr_generic
from numba.core.typing.templates import AbstractTemplate, AttributeTemplate, infer_getattr, signature
from numba.extending import NativeValue, intrinsic, models, register_model, unbox

from tightrope._jit.indexing import array_at, load, store, within

_WORD = ir.IntType(64)
_TABLE = _WORD.as_pointer()
_LAYOUT = "layout"  # the region of the addresses and shapes, which only Python writes


class Field(NamedTuple):
    """A number, an array (its address, then its shape) or the address of another state."""

    dtype: str
    dimensions: int = 0
    state: Any = None

    @property
    def numba_type(self) -> Any:
        if self.state:
            return self.state._numba_type_
        element = numba.from_dtype(np.dtype(self.dtype))
        return types.Array(element, self.dimensions, "C") if self.dimensions else element


class StateType(types.Type):
    def __init__(self, owner: Any) -> None:
        self.owner = owner
        super().__init__(f"{owner.__module__}.{owner.__qualname__}")


@register_model(StateType)
class _Model(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: StateType) -> None:
        super().__init__(manager, kind, _TABLE)


def _unbox(kind: StateType, value: Any, c: Any) -> Any:
    """From a state, or, which is quicker, from its address."""
    is_address = c.builder.icmp_unsigned("==", c.pyapi.get_type(value), c.pyapi.get_c_object("PyLong_Type"))
    holder = cgutils.alloca_once_value(c.builder, value)
    with c.builder.if_else(is_address) as (given, look_up):
        with given:
            c.pyapi.incref(value)
        with look_up:
            c.builder.store(c.pyapi.object_getattr_string(value, "_address"), holder)
    address = c.builder.load(holder)
    table = c.builder.bitcast(c.pyapi.long_as_voidptr(address), _TABLE)
    c.pyapi.decref(address)
    return NativeValue(table)


def _slot(builder: Any, table: Any, position: int, kind: Any) -> Any:
    return builder.bitcast(builder.gep(table, [_WORD(position)]), kind.as_pointer())


def _get(context: Any, builder: Any, kind: StateType, table: Any, name: str) -> Any:
    position, field = kind.owner._fields[name]
    stored = context.get_data_type(field.numba_type.dtype).as_pointer() if field.dimensions else None
    slot = _slot(builder, table, position, stored or context.get_data_type(field.numba_type))
    if not field.dimensions:
        return load(context, builder, field.numba_type, slot, _region(position, field))
    shape = [builder.load(builder.gep(table, [_WORD(position + 1 + axis)])) for axis in range(field.dimensions)]
    for length in shape:  # knowing that it is not negative saves checks
        within(_LAYOUT, length).set_metadata("range", builder.module.add_metadata([_WORD(0), _WORD(2**48)]))
    return array_at(context, builder, field.numba_type, within(_LAYOUT, builder.load(slot)), shape)


def _region(position: int, field: Field) -> str:
    """Tables never overlap, so numbers at different positions are apart."""
    return _LAYOUT if field.state else f"field {position}"


def _set(context: Any, builder: Any, sig: Any, args: Any, name: str) -> None:
    position, field = sig.args[0].owner._fields[name]
    if field.dimensions or field.state:
        raise TypeError(f"compiled code cannot replace {name}")
    slot = _slot(builder, args[0], position, context.get_data_type(field.numba_type))
    value = context.cast(builder, args[1], sig.args[1], field.numba_type)
    store(context, builder, field.numba_type, slot, _region(position, field), value)


class _Attributes(AttributeTemplate):  # type: ignore[misc]
    key = StateType

    def generic_resolve(self, kind: StateType, name: str) -> Any:
        if name in kind.owner._steps:
            return types.BoundFunction(declare_step(name), kind)
        return kind.owner._fields[name][1].numba_type if name in kind.owner._fields else None


@cache
def declare_step(name: str) -> type:
    """Let compiled code write `state.name(message)`."""

    class Call(AbstractTemplate):  # type: ignore[misc]
        key = f"step.{name}"

        def generic(self, args: Any, keywords: Any) -> Any:
            return signature(types.void, *args, recvr=self.this)

    def call(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        pointer = ir.FunctionType(ir.VoidType(), [_TABLE, _TABLE]).as_pointer()
        position = sig.args[0].owner._steps[name]  # of a function, which its first argument follows
        first = builder.load(_slot(builder, args[0], position + 1, _TABLE))
        builder.call(builder.load(_slot(builder, args[0], position, pointer)), [first, args[1]])
        return context.get_dummy_value()

    lower_builtin(Call.key, StateType, StateType)(call)
    return Call


def _state_at(typing_context: Any, address: Any, like: StateType) -> Any:
    return like(address, like), lambda context, builder, sig, args: builder.inttoptr(args[0], _TABLE)


state_at = intrinsic(_state_at)
"""`state_at(address, like)` is the state at `address`, seen as the class of `like`. It reads a list of states."""


def _call_python(typing_context: Any, function: Any, number: Any, errors: Any) -> Any:
    def generate(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        api = context.get_python_api(builder)
        lock = api.gil_ensure()
        argument = api.long_from_longlong(builder.ptrtoint(args[1], _WORD))
        result = api.call_function_objargs(builder.inttoptr(args[0], api.pyobj), [argument])
        raised = cgutils.is_null(builder, result)
        with builder.if_then(raised):
            parts = [cgutils.alloca_once(builder, api.pyobj) for _ in ("type", "value", "traceback")]
            for name in ("PyErr_Fetch", "PyErr_NormalizeException"):
                kind = ir.FunctionType(ir.VoidType(), [part.type for part in parts])
                builder.call(cgutils.get_or_insert_function(builder.module, kind, name), parts)
            api.list_append(builder.inttoptr(args[2], api.pyobj), builder.load(parts[1]))
            for part in parts:
                api.decref(builder.load(part))
        api.decref(argument)
        api.decref(result)
        api.gil_release(lock)
        return raised

    return types.boolean(function, number, errors), generate


call_python = intrinsic(_call_python)
"""`call_python(id(function), state, id(errors))` calls `function(address)`, and returns whether it raised.

What it raises is added to the list. A ctypes callback would lose an error that a signal raises before its first line.
"""

unbox(StateType)(_unbox)
infer_getattr(_Attributes)
lower_getattr_generic(StateType)(_get)
lower_setattr_generic(StateType)(_set)
