"""Where the time of a run went: recorded spans, their critical path, and plots of both."""

from .imports import InterleavedLogError, export_csv, import_trace, supraseal_stages
from .model import Model
from .plot import plot_timelines
from .recorder import Recorder
from .steps import Step
from .trace import Trace

__all__ = [
    "InterleavedLogError",
    "Model",
    "Recorder",
    "Step",
    "Trace",
    "export_csv",
    "import_trace",
    "plot_timelines",
    "supraseal_stages",
]
