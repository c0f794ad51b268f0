"""Declare kernels.

A *kernel* is a function that a device runs many times in parallel, once for each index. Its *body*
is plain Python, and both back ends compile the same body. A *launch* is one such parallel run. A
GPU gives each index a thread, and groups the threads into *blocks*. A *team* is the threads of one
block that share memory.
"""

import functools
import importlib
import inspect
import typing
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, NamedTuple, Protocol, TypeVar

from numba import extending
from numba.core import types

from .memory import Array, Pointer

Function = TypeVar("Function", bound=Callable[..., Any])
Argument = TypeVar("Argument", contravariant=True)

_declared: dict[tuple[str, str], "Kernel"] = {}


def device_function(function: Function) -> Function:
    """Let kernels call `function`, on either back end. It stays an ordinary Python function."""
    extending.overload(function, target="generic", strict=False)(lambda *_: function)
    return function


class Launcher(Protocol[Argument]):
    """The part of a stream that a kernel uses."""

    def launch(self, kernel: "Kernel", count: int, arguments: Sequence[Argument]) -> None: ...


class Teamwork(NamedTuple):
    """The phases and the memory of a kernel whose threads work in teams.

    The body is `f(team, thread, phase, shared, own, *arguments)`, and a launch's count is its
    number of teams. Every thread ends a phase before any begins the next. `shared` is the team's
    memory and `own` is the thread's. Neither is initialised. On the CPU one thread runs a whole
    team, by calling the body for each member in turn.
    """

    phases: int
    shared_bytes: int
    own_bytes: int
    phases_differ: bool = True
    """True if each phase runs its own branch of the body. CUDA then compiles a copy for each."""


@dataclass(frozen=True)
class Kernel:
    """A body `f(i, *arguments)`, run once for each `i` below a count, in any order.

    The body's annotations are its signature: `int`, or an `Array` of `U8`, `U32`, a class with a
    `numba_type`, or a tuple of those. A type variable makes the kernel generic, and
    `kernel[Class]` is the instance whose `binding` for that variable is the class.
    """

    body: Callable[..., None]
    binding: type | None = None
    max_registers: int | None = None
    team: Teamwork | None = None
    block: int = field(default=128, compare=False)
    grain: int = field(default=1, compare=False)
    needs: str | None = None
    preferred_registers: tuple[int, ...] = ()

    def __getitem__(self, binding: type) -> "Kernel":
        return _bind(self, binding)

    def __call__(self, stream: Launcher[Argument], count: int, *arguments: Argument) -> None:
        if len(arguments) != self.body.__code__.co_argcount - self._leading:
            raise TypeError(f"{self.name} cannot take {len(arguments)} arguments")
        if count:
            stream.launch(self, count, arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        # Pickle would look the body up by its name, and find the Kernel or nothing at all.
        return _find, (self.body.__module__, self.body.__name__, self.binding, self.max_registers)

    @property
    def name(self) -> str:
        return self.body.__name__ + (f"[{self.binding.__name__}]" if self.binding else "")

    @property
    def shared_bytes(self) -> int:
        """The shared memory that a launch on a GPU must ask for."""
        return self.team.shared_bytes if self.team else 0

    @property
    def argument_types(self) -> Any:
        return types.Tuple([self._resolve(hint) for hint in self._hints()[self._leading :]])

    @property
    def scratch_types(self) -> Any:
        """The Numba types of a team's `shared` and `own`."""
        return [self._resolve(hint) for hint in self._hints()[3:5]]

    @property
    def _leading(self) -> int:
        """The number of the body's first parameters that the back end supplies."""
        return 5 if self.team else 1

    @property
    def is_generic(self) -> bool:
        return bool(self._variables())

    def instances(self, classes: Iterable[type]) -> list["Kernel"]:
        """Return an instance for each of the classes that the kernel's type variable allows."""
        for variable in self._variables():
            allowed = variable.__constraints__ or variable.__bound__
            return [self[binding] for binding in classes if issubclass(binding, allowed)]
        return [self]

    def _variables(self) -> list[Any]:
        return [v for hint in self._hints() for v in getattr(hint, "__parameters__", ())]

    def _hints(self) -> list[Any]:
        return [p.annotation for p in inspect.signature(self.body).parameters.values()]

    def _resolve(self, hint: Any) -> Any:
        origin, parameters = typing.get_origin(hint), typing.get_args(hint)
        if hint is int:
            return types.int64
        if origin is Array:
            return Pointer(self._resolve(parameters[0]))
        if origin is Annotated:
            return parameters[1]
        if origin is tuple:
            return types.UniTuple(self._resolve(parameters[0]), len(parameters))
        if origin is not None:
            return types.NamedUniTuple(self._resolve(parameters[0]), len(origin._fields), origin)
        return self._resolve(self.binding) if isinstance(hint, TypeVar) else hint.numba_type


@functools.cache
def _bind(generic: Kernel, binding: type) -> Kernel:
    return replace(generic, binding=binding)


def _find(module: str, name: str, binding: type | None, max_registers: int | None) -> Kernel:
    importlib.import_module(module)
    return replace(_declared[module, name], binding=binding, max_registers=max_registers)


def kernel(
    *,
    grain: int,
    block: int = 128,
    team: Teamwork | None = None,
    max_registers: int | None = None,
    needs: str | None = None,
    preferred_registers: tuple[int, ...] = (),
) -> Callable[[Callable[..., None]], Kernel]:
    """Declare a kernel.

    `grain` is the least number of calls that is worth handing to another CPU thread, about
    100 microseconds of work. `block` is the number of threads in a CUDA block. `max_registers`
    limits a GPU thread's registers, so that more threads run at once. A kernel that `needs` a CPU
    feature, as LLVM names it, compiles only for processors that have it.

    Without `max_registers`, the limit is the first of the `preferred_registers` under which the
    kernel keeps nearly all its values in registers. That depends on the GPU and on the field.
    """

    def declare(body: Callable[..., None]) -> Kernel:
        settings = max_registers, team, block, grain, needs, preferred_registers
        declared = Kernel(device_function(body), None, *settings)
        if body.__module__.startswith("msmlab."):
            _declared[body.__module__, body.__name__] = declared
        return declared

    return declare


def catalogue(classes: Sequence[type]) -> Iterator[Kernel]:
    """Yield each kernel of the msmlab modules imported so far, for each class that it can take."""
    for declared in _declared.values():
        yield from declared.instances(classes)
