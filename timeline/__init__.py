"""Where the time of a run went: recorded spans, their critical path, and plots of both."""

from .model import Model
from .plot import plot_timelines
from .recorder import Recorder
from .steps import Step
from .trace import Trace

__all__ = ["Model", "Recorder", "Step", "Trace", "plot_timelines"]
