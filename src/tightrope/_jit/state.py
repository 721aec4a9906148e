"""Objects whose fields both Python and compiled code read and write.

    class Tally(State):
        count: Int
        sums: Reals

        @step
        def add(self, message: Reading) -> None: ...

A `State` keeps its numbers, and the addresses and shapes of its arrays, in one table. Compiled code receives only
the table's address, so a call costs the same however much state there is. Only Python can replace an array.

A *step* is a method that compiled code calls through an address in the table. A subclass overrides it with another
compiled step or with plain Python, and the caller is compiled once for them all.
"""

import ctypes
import inspect
import struct
import weakref
from collections.abc import Callable
from functools import cache, cached_property, partial
from typing import Annotated, Any, ClassVar, Self, TypeVar, cast, get_args, get_origin

import numba
import numpy as np
from numpy.typing import NDArray

from tightrope._jit.compiling import c_function
from tightrope._jit.tables import Field, StateType, call_python, declare_step
from tightrope._persist.schema import Stored
from tightrope._utils import signals
from tightrope._utils.arrays import address_of

Int = Annotated[int, Field("int64")]
Real = Annotated[float, Field("float64")]
Flag = Annotated[bool, Field("bool")]
Ints = Annotated[NDArray[np.int64], Field("int64", 1)]
Ints2 = Annotated[NDArray[np.int64], Field("int64", 2)]
Shorts = Annotated[NDArray[np.int32], Field("int32", 1)]
Bytes = Annotated[NDArray[np.int8], Field("int8", 1)]
Bytes2 = Annotated[NDArray[np.int8], Field("int8", 2)]
Flags = Annotated[NDArray[np.bool_], Field("bool", 1)]
Flags2 = Annotated[NDArray[np.bool_], Field("bool", 2)]
Reals = Annotated[NDArray[np.float64], Field("float64", 1)]
Reals2 = Annotated[NDArray[np.float64], Field("float64", 2)]
Reals3 = Annotated[NDArray[np.float64], Field("float64", 3)]
Singles = Annotated[NDArray[np.float32], Field("float32", 1)]
Singles2 = Annotated[NDArray[np.float32], Field("float32", 2)]
Singles3 = Annotated[NDArray[np.float32], Field("float32", 3)]
Singles4 = Annotated[NDArray[np.float32], Field("float32", 4)]

F = TypeVar("F", bound=Callable[..., None])
_LIVE = ("_table", "_address", "_callbacks", "_errors", "error_list", "lent")  # meaningful only in this process
_CALLBACK = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)
_ATTEMPTS = 100  # at starting a Python step; more signals than this in a row are some other failure
_messages: "weakref.WeakValueDictionary[int, Message]" = weakref.WeakValueDictionary()


class State(Stored):
    """Fields annotated with this module's types, or with another `State`, are visible to compiled code.

    Numbers start at zero and arrays empty. Other attributes are ordinary ones.
    """

    _fields: ClassVar[dict[str, tuple[int, Field]]] = {}  # name → (position in the table, kind)
    _empty: ClassVar[dict[str, np.ndarray]] = {}  # the arrays that a table of zeros describes
    _steps: ClassVar[dict[str, int]] = {}
    _size: ClassVar[int] = 1
    _linked: ClassVar[tuple[str, ...]] = ()  # fields that are not copied, as `_link` sets them from the others
    _numba_type_: ClassVar[StateType]
    _table: Any  # of 64-bit words
    _address: int
    _callbacks: list[object]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls._fields, cls._steps = dict(cls._fields), dict(cls._steps)
        for name, hint in inspect.get_annotations(cls).items():
            if name not in cls._fields and (field := _field(hint)):
                cls._fields[name] = cls._size, field
                setattr(cls, name, (_Reference if field.dimensions or field.state else _Number)(name, cls._size, field))
                cls._size += 1 + field.dimensions
        for name, value in list(vars(cls).items()):
            if name not in cls._steps and (isinstance(value, _Step) or hasattr(value, "_is_held")):
                cls._steps[name] = cls._size
                cls._size += 2
                declare_step(name)
        cls._empty = {
            name: np.zeros((0,) * f.dimensions, f.dtype) for name, (_, f) in cls._fields.items() if f.dimensions
        }
        cls._numba_type_ = StateType(cls)

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        self = super().__new__(cls)
        self._table = np.zeros(cls._size, np.int64)
        self._address = address_of(self._table)
        self._callbacks = []
        vars(self).update(cls._empty)
        for name, position in cls._steps.items():
            method = inspect.getattr_static(cls, name)
            if isinstance(method, _Step):
                self._table[position : position + 2] = method.compiled.address, self._address
            else:
                call = partial(_start, weakref.ref(self), name, getattr(method, "_is_held", False))
                self._callbacks.append(call)
                self._table[position : position + 2] = _entrance().address, id(call)
        return self

    def _run(self, name: str, message: "Message") -> None:
        """Run a step that is plain Python."""
        getattr(self, name)(message)

    @classmethod
    def _is_reserved(cls, name: str) -> bool:
        return name in cls._fields or name in _LIVE or super()._is_reserved(name)

    def __getstate__(self) -> dict[str, Any]:
        numbers = {name: getattr(self, name) for name, (_, field) in self._fields.items() if not field.state}
        return {k: v for k, v in (vars(self) | numbers).items() if k not in _LIVE + self._linked}

    def __setstate__(self, state: dict[str, Any]) -> None:
        for name, value in state.items():
            setattr(self, name, value)
        self._link()

    def _link(self) -> None:
        """Give compiled code the addresses of a list of states, for `state_at`."""


def step(method: F) -> F:
    """Compile a method `(self, message: SomeMessage) -> None` as a step."""
    return cast(F, _Step(method))


def python_step(method: F) -> F:
    """A step in plain Python, which runs to its end whatever signal comes. The caller then delivers the signals."""
    method._is_held = True  # type: ignore[attr-defined]
    return method


def user_step(method: F) -> F:
    """A step in plain Python that runs a user's code, and so may be interrupted. So may an undecorated override."""
    method._is_held = False  # type: ignore[attr-defined]
    return method


class _Step:
    def __init__(self, method: Callable[..., None]) -> None:
        self.method = method

    def __set_name__(self, owner: type[State], name: str) -> None:
        self.owner = owner

    @cached_property
    def compiled(self) -> Any:
        message = list(inspect.signature(self.method).parameters.values())[1].annotation
        return c_function(self.method, numba.void(self.owner._numba_type_, message._numba_type_))

    def __get__(self, state: State | None, owner: type) -> Any:
        if state is None:
            return self
        return lambda message: _CALLBACK(self.compiled.address)(state._address, message._address)


class _Reference:
    """An array or a nested state. With no __get__, reading it is a plain look-up."""

    def __init__(self, name: str, position: int, field: Field) -> None:
        self.name, self.position, self.field = name, position, field
        self.layout = struct.Struct("P" + "q" * field.dimensions)

    def __set__(self, state: State, value: Any) -> None:
        if isinstance(state, Message) and (state.lent or "_sealed" in vars(state)):  # compiled code relies on its size
            vars(state)[self.name][...] = value
            return
        if self.field.state:
            if not isinstance(value, self.field.state):
                raise TypeError(f"{self.name} must be a {self.field.state.__name__}, not {type(value).__name__}")
            state._table[self.position] = value._address
        else:
            value = np.asarray(value, self.field.dtype, "C")
            if not value.flags.behaved:  # read-only or unaligned
                value = value.copy()
            if value.ndim != self.field.dimensions:
                raise ValueError(f"{self.name} must have {self.field.dimensions} dimensions, not {value.ndim}")
            self.layout.pack_into(state._table, 8 * self.position, address_of(value), *value.shape)
        vars(state)[self.name] = value


class _Number:
    def __init__(self, name: str, position: int, field: Field) -> None:
        code, self.convert = {"int64": ("q", int), "float64": ("d", float), "bool": ("?", bool)}[field.dtype]
        self.layout, self.offset = struct.Struct(code), 8 * position

    def __get__(self, state: State | None, owner: type) -> Any:
        return self if state is None else self.layout.unpack_from(state._table, self.offset)[0]

    def __set__(self, state: State, value: float) -> None:
        self.layout.pack_into(state._table, self.offset, self.convert(value))


def _field(hint: object) -> Field | None:
    if isinstance(hint, type) and issubclass(hint, State):
        return Field("int64", state=hint)
    kind = get_args(hint)[1] if get_origin(hint) is Annotated else None
    return kind if isinstance(kind, Field) else None


class Message(State):
    """What a step receives. If the step is plain Python and raises, `failed` tells the compiled caller to stop."""

    failed: Flag
    started: Flag  # the Python step was reached
    lent: Flag  # a Python step has it
    error_list: Int  # the address of `_errors`
    _errors: list[BaseException]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        self = super().__new__(cls)
        self._errors = []
        self.error_list, _messages[self._address] = id(self._errors), self
        return self

    def seal(self) -> None:
        """From now on, assigning to an array fills it."""
        self._sealed = True

    def raise_failure(self) -> None:
        """Raise what a step raised, if anything. An interrupt goes before an ordinary error."""
        self.failed = False
        if self._errors:
            error = min(self._errors, key=lambda error: isinstance(error, Exception))
            self._errors.clear()
            raise error


def _start(owner: Callable[[], Any], name: str, is_held: bool, address: int) -> None:
    (signals.hold if is_held else signals.allow)(_lend, owner(), name, _messages[address])


def _lend(state: State, name: str, message: Message) -> None:
    try:
        message.started = message.lent = True
        state._run(name, message)
    except BaseException as error:  # caught here, it keeps its traceback
        message._errors.append(error)
        message.failed = True


@cache
def _entrance() -> Any:
    return c_function(_enter_python, numba.void(numba.int64, Message._numba_type_))


def _enter_python(function: int, message: Message) -> None:
    """A signal that came during compiled code raises before the step's first line. The step must run all the same."""
    lent, message.started = message.lent, False
    for _ in range(_ATTEMPTS):
        if call_python(function, message, message.error_list):
            message.failed = True
        if message.started:
            break
    message.lent = lent
