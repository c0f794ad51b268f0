"""Where the time of a run went: recorded spans, their critical path, and plots of both."""

from .plot import plot_timelines
from .recorder import Recorder
from .trace import Trace

__all__ = ["Recorder", "Trace", "plot_timelines"]
