"""Benchmark records: raw samples, with what they were measured on."""

import dataclasses
import datetime
import importlib.metadata
import json
import os
import platform
import statistics
import subprocess
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from ..prover.files import FilePath, naming, read_json
from ..runtime import Device
from ..runtime.cuda_target import tool_versions
from ..timeline.atomic import write_atomically

if TYPE_CHECKING:
    import pandas as pd

_FORMAT, _VERSION = "msmlab-benchmark", 1


@dataclass(frozen=True)
class Measurement:
    """One case, whose answer was checked. `figures` are derived, with units in their names."""

    benchmark: str
    case: dict[str, Any]
    samples_ms: list[float]
    stages_ms: dict[str, float] = field(default_factory=dict)
    figures: dict[str, float] = field(default_factory=dict)

    @property
    def median_ms(self) -> float:
        return statistics.median(self.samples_ms)


@dataclass(frozen=True, repr=False)
class Record:
    """Measurements from one run on one device."""

    environment: dict[str, Any]
    measurements: list[Measurement]

    @classmethod
    def of(cls, device: Device, measurements: list[Measurement], seed: int = 0) -> Self:
        versions = {name: importlib.metadata.version(name) for name in ("msmlab", "numba", "numpy")}
        versions |= {"python": platform.python_version()} | (
            tool_versions() if device.is_cuda else {}
        )
        date = datetime.date.today().isoformat()
        facts = {"device": device.model, "date": date, "seed": seed, "commit": _commit()}
        return cls(facts | {"versions": versions}, measurements)

    @classmethod
    def load(cls, path: FilePath) -> Self:
        with naming(path):
            document = read_json(path)
            if not isinstance(document, dict) or document.get("format") != _FORMAT:
                raise ValueError("this is not a benchmark record")
            if document.get("version") != _VERSION:
                raise ValueError(f"format version {document.get('version')} is not {_VERSION}")
            try:
                rows = [Measurement(**row) for row in document["measurements"]]
                return cls(dict(document["environment"]), rows)
            except (KeyError, TypeError) as error:
                raise ValueError(f"the record is damaged ({error})") from None

    def to_json(self) -> str:
        """A line for each measurement."""
        head = json.dumps({"format": _FORMAT, "version": _VERSION, "environment": self.environment})
        rows = ",\n".join(json.dumps(dataclasses.asdict(row)) for row in self.measurements)
        return f'{head[:-1]}, "measurements": [\n{rows}\n]}}\n'

    def save(self, path: FilePath) -> None:
        write_atomically(path, self.to_json().encode())

    def table(self) -> "pd.DataFrame":
        """A row a measurement: its case, `median_ms`, its figures and each `<stage>_ms`."""
        import pandas as pd

        return pd.DataFrame(
            {"benchmark": row.benchmark, **row.case, "median_ms": row.median_ms, **row.figures}
            | {f"{stage}_ms": ms for stage, ms in row.stages_ms.items()}
            for row in self.measurements
        )

    def __repr__(self) -> str:
        return f"<{len(self.measurements)} measurements on {self.environment.get('device')}>"


def _commit() -> str | None:
    """The commit of msmlab's own checkout, if it runs from one. A copy can be told its commit."""
    if stated := os.environ.get("MSMLAB_COMMIT"):
        return stated
    root = Path(__file__).parents[1]
    if not (root / ".git").exists():
        return None
    try:
        command = ["git", "-C", root, "describe", "--always", "--dirty"]
        return subprocess.run(command, capture_output=True, text=True).stdout.strip() or None
    except OSError:
        return None
