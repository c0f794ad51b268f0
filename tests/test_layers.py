"""Imports run one way between the folders, and nothing reads a file through pickle."""

import ast
import importlib.util
import re
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
LAYERS = ["data", "timeline", "runtime", "field", "curves", "kernels", "prover", "workbench"]
UNPICKLING = re.compile(
    r"(?:pickle|dill|marshal|joblib)\.load|Unpickler|shelve|(?:read|allow)_pickle"
)


def imported(source, folder):
    """The full name of everything that a module imports, wherever in it and however."""
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Import(names):
                yield from (alias.name for alias in names)
            case ast.ImportFrom(module, names, level):
                base = importlib.util.resolve_name("." * level + (module or ""), f"msmlab.{folder}")
                yield from (f"{base}.{alias.name}" for alias in names)
            case ast.Call(function, [ast.Constant(str(name)), *_]):
                if ast.unparse(function).endswith(("import_module", "__import__")):
                    yield importlib.util.resolve_name(name, f"msmlab.{folder}")


def upward(source, folder):
    above = {f"msmlab.{name}" for name in LAYERS[LAYERS.index(folder) + 1 :]}
    return [name for name in imported(source, folder) if ".".join(name.split(".")[:2]) in above]


def unpickling(source, folder):
    return UNPICKLING.findall(" ".join([source, *imported(source, folder)]))


def offences(find, folder):
    files = sorted((ROOT / folder).rglob("*.py"))
    assert files
    found = {path.name: find(path.read_text(encoding="utf-8"), folder) for path in files}
    return {name: what for name, what in found.items() if what}


def test_every_folder_of_code_is_a_layer_and_is_installed():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    assert {path.parent.name for path in ROOT.glob("*/__init__.py")} == set(LAYERS)
    installed = {f"msmlab.{name}" for name in (*LAYERS, "notebooks")}
    assert set(settings["tool"]["setuptools"]["packages"]) == installed


@pytest.mark.parametrize("folder", LAYERS)
def test_a_folder_imports_only_from_those_below_it(folder):
    assert offences(upward, folder) == {}


@pytest.mark.parametrize("folder", LAYERS)
def test_nothing_is_unpickled(folder):
    assert offences(unpickling, folder) == {}


@pytest.mark.parametrize(
    "source",
    [
        "from ..prover import verify",
        "from .. import field, prover as groth16",
        "import msmlab.prover.keys",
        "from msmlab import prover",
        "def late():\n    from ..prover.keys import Proof",
        "importlib.import_module('..prover', __package__)",
    ],
)
def test_every_way_of_importing_is_seen(source):
    assert len(upward(source, "kernels")) == 1 and not upward(source, "workbench")


@pytest.mark.parametrize("source", ["from pickle import loads", "np.load(f, allow_pickle=True)"])
def test_unpickling_is_seen(source):
    assert unpickling(source, "prover")
