"""The circuits and records that come with msmlab, and getting ready to run."""

from importlib.resources import files
from pathlib import Path

from ..field import Fp2
from ..runtime import Device, get_device
from ..runtime.kernel import catalogue
from ..runtime.warmup import warm_cache
from .records import Record


def sample(name: str) -> Path:
    """The folder of the circuit "dense" (1,200 constraints) or "multiplier" (2)."""
    if name not in ("dense", "multiplier"):
        raise ValueError(f"there is no sample {name!r}: use dense or multiplier")
    return Path(str(files("msmlab.data") / name))


def recorded(name: str) -> Record:
    """The published record of `msmlab bench NAME --full` on an H100. "cpu" is its host's MSM."""
    path = Path(str(files("msmlab.data") / "h100" / f"{name}.json"))
    if not path.is_file():
        names = ", ".join(sorted(other.stem for other in path.parent.glob("*.json")))
        raise ValueError(f"there is no record {name!r}: use {names}")
    return Record.load(path)


def precompile(
    device: str | Device = "auto", progress: bool = True, *, probes: bool = False
) -> None:
    """Fill the compile cache on all cores. Without this, each kernel compiles at its first use.

    `probes` adds the kernels that only benchmarks run.
    """
    kernels = [k for k in catalogue() if probes or not k.body.__module__.endswith(".probes")]
    kernels.sort(key=lambda kernel: kernel.binding is not Fp2)  # the slowest first
    targets = {d.is_cuda: d.target for d in (get_device(device), get_device("cpu"))}
    warm_cache([(target, kernel) for kernel in kernels for target in targets.values()], progress)
