"""Whatever can change what a piece does is frozen with it, and is in its fingerprint."""

import collections
import enum
import sys
import textwrap
import threading
import types

import cloudpickle
import numba
import numpy as np
import pytest

from msmlab.kernels import kit
from msmlab.runtime.compiler.freezing import fingerprint, frozen

PRELUDE = "import dataclasses, enum, functools, os, types, typing, numpy as np\n"

# Each is a cell that makes `f`, where f(10) depends on N, and an edit that would change `f` itself.
CELLS = {
    "a default": ("def f(x, k=N): return x * k", "f.__defaults__ = (9,)"),
    "a keyword default": ("def f(x, *, k=N): return x * k", "f.__kwdefaults__['k'] = 9"),
    "a helper as a default": ("def g(): return N\ndef f(x, g=g): return x * g()", "N = 9"),
    "a helper in a tuple": ("gs = (lambda: N,)\ndef f(x): return x * gs[0]()", "N = 9"),
    "a function's attribute": ("def f(x): return x * f.k\nf.k = N", "f.k = 9"),
    "a closure": ("f = (lambda k: lambda x: x * k)(N)", "f.__closure__[0].cell_contents = 9"),
    "a list": ("ks = [[N]]\ndef f(x): return x * ks[0][0]", "ks[0][0] = 9"),
    "a dict": ("ks = {'a': N}\nks['all'] = ks\ndef f(x): return x * ks['a']", "ks['a'] = 9"),
    "a set": ("ks = {N}\ndef f(x): return x * max(ks)", "ks.add(9)"),
    "a dict's method": ("get = {10: N}.get\ndef f(x): return get(x)", "get.__self__[10] = 9"),
    "an array": ("ks = np.full(2000, N)\ndef f(x): return x * ks[1000]", "ks[1000] = 9"),
    "a field's name": (
        "ks = np.array([(1, 2)], 'i4,i4')\nks.dtype.names = ('a', 'b')[::3 - 2 * N]\n"
        "row = ks[0]\ndef f(x): return row['a']",
        "ks[0] = 9, 9",
    ),
    "a partial": ("f = functools.partial(lambda x, k: x * k, k=N)", "f.keywords['k'] = 9"),
    "a cached function": ("f = functools.cache(lambda x: x * N)", "N = 9; f.cache_clear()"),
    "a wrapper": ("f = functools.wraps(kit.add)(lambda x: x * N)", "N = 9"),
    "a namespace": ("s = types.SimpleNamespace(k=N)\ndef f(x): return x * s.k", "s.k = 9"),
    "a callable object": (
        """
        @dataclasses.dataclass
        class Grid:
            k: int
            others: list = dataclasses.field(default_factory=list)
            def __call__(self, x): return x * self.k
        f = Grid(N)
        """,
        "f.k = 9",
    ),
    "a bound method": (
        """
        class Base:
            __slots__ = ("unit",)
            @staticmethod
            def k(): return N
            def times(self, x): return x * self.k() * self.unit
        class Grid(Base):
            def __init__(self): self.unit = 1
            def times(self, x): return super().times(x)
        f = Grid().times
        """,
        "N = f.__self__.unit = 9",
    ),
    "a class attribute": (
        """
        class Settings:
            k = N
            size = property(lambda self: self.k)
        def f(x): return x * Settings().size
        """,
        "Settings.k = 9",
    ),
    "a named tuple's method": (
        """
        class Grid(typing.NamedTuple):
            unit: int
            def times(self, x): return x * self.unit * N
        f = Grid(1).times
        """,
        "N = 9",
    ),
    "an enum": ("E = enum.IntEnum('E', {'K': N})\ndef f(x): return x * E.K", "E = None"),
}


def run(cell, n):
    exec(PRELUDE + textwrap.dedent(cell), scope := {"N": n, "kit": kit, "__name__": "__main__"})
    return scope


@pytest.mark.parametrize(("cell", "edit"), CELLS.values(), ids=CELLS)
def test_it_is_frozen_and_in_the_fingerprint(cell, edit):
    scopes = [run(cell, n) for n in (1, 1, 2)]
    expected = scopes[0]["f"](10)
    first, again, other = (frozen(scope["f"]) for scope in scopes)
    exec(edit, scopes[0])
    assert fingerprint(first) == fingerprint(again) != fingerprint(other)
    assert first(10) == cloudpickle.loads(cloudpickle.dumps(first))(10) == expected != other(10)


def test_a_grid_that_is_read_from_elsewhere_is_in_the_fingerprint(tmp_path):
    def piece(text):
        (path := tmp_path / "threads").write_text(text)
        return kit.stage("sort", threads=lambda count: int(path.read_text()))(lambda: None)

    assert piece("128") == piece("128") != piece("256")


def test_what_cannot_be_frozen_is_refused():
    lock = threading.Lock()
    with pytest.raises(TypeError, match="cannot use a lock, which cannot be frozen"):
        kit.stage("sort", threads=lambda count: count + lock.locked())(lambda: None)


@pytest.mark.parametrize(
    "constant",
    [
        *(numba.uint32, np.uint32, np.uint32(3), np.dtype("u4"), np.minimum, np.zeros, range(3)),
        *((np.zeros(2), 1), 1j, kit.Xyzz, kit.shared_like, kit.fetch_add, kit.Affine(1, 2)),
        *(collections.namedtuple("Pair", "a b"), enum.Enum("Side", "a b").a),
    ],
    ids=lambda constant: type(constant).__name__,
)
def test_whatever_numba_can_name_has_a_steady_fingerprint(constant):
    def piece(value):
        return kit.formula("double")(lambda point: value if point in {1, 2} else ...)

    assert piece(constant) == piece(constant) != piece(numba.uint64)


@pytest.mark.slow
def test_frozen_constants_still_compile(device):
    pair, side = collections.namedtuple("Pair", "a b"), enum.IntEnum("Side", "a b")
    known, table = pair(3, 4), np.arange(2000)

    @kit.stage("digits")
    def reading(digits):
        digits[0] = (known if digits[1] == 0 else pair(0, 0)).b + table[1000 + digits[1]] + side.b

    with device.stream() as stream:
        reading.launch(stream, kit.Fp, digits=(out := stream.zeros(2)), count=1)
        assert stream.download(out).tolist() == [1006, 0]


def test_constants_in_a_users_module_are_frozen_too():
    mine = types.ModuleType("mine")
    mine.N, mine.inner = 1, types.ModuleType("mine.inner")
    mine.inner.TABLES = (np.array([2]),)

    def piece():
        return kit.formula("double")(lambda point: (mine.N, mine.inner.TABLES[0][0]))

    first = piece()
    assert first == piece()
    mine.N = 3
    second = piece()
    mine.inner.TABLES[0][0] = 4
    assert [p(None) for p in (first, second, piece())] == [(1, 2), (3, 2), (3, 4)]
    assert len({first, second, piece()}) == 3
    with pytest.raises(TypeError, match=r"module mine\.inner as a value"):
        kit.formula("double")(lambda point: mine.inner)
    with pytest.raises(NameError, match=r"mine\.M, which is not defined"):
        kit.formula("double")(lambda point: mine.M)


def test_code_counts_when_python_runs_an_installed_module(monkeypatch):
    """Under `python -m pytest`, the module of the frozen copies has a file in site-packages."""
    monkeypatch.setattr(sys.modules["__main__"], "__file__", pytest.__file__, raising=False)

    def defined(number):
        exec(f"def mine(): return {number}", scope := {"__name__": "notebook"})
        return fingerprint(frozen(scope["mine"]))

    assert defined(1) == defined(1) != defined(2)
