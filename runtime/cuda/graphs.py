"""Replay a short sequence of launches as a CUDA graph.

Python needs about ten microseconds to queue a launch, which is longer than a small kernel runs. A
*graph* is a list of launches that the driver keeps, and one call queues them all. Its launches hold
fixed addresses, so all their buffers are cut from one *workspace*. That is allocated for each run
and freed afterwards, and the pool usually returns the same address.

The graph is built node by node. The driver could capture it from a stream instead, but any other
thread that waits for the whole GPU would spoil the capture.
"""

import ctypes
import functools
import weakref
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ..device import Buffer, Data, Queuer
from ..kernel import Kernel
from .driver import checked, driver
from .stream import CudaStream, Gpu, aligned, launch_shape, parameters_of

_MOST_KEYS = 64
_MOST_ADDRESSES = 4  # for one key


@dataclass
class _Recordings:
    """The size of a key's workspace once it is known, and a graph for each of its addresses."""

    size: int = 0
    graphs: dict[int, "_Graph"] = field(default_factory=dict)
    latest: int = 0  # the address of the last run


class _Tape(CudaStream):
    """A stream that adds its fills and launches to a graph, and runs nothing."""

    def __init__(self, device: Gpu, workspace: Buffer, graph: Any) -> None:
        super().__init__(device, None, None, False)
        self._free, self._graph, self._last = workspace, graph, []

    def fill(self, buffer: Buffer, byte: int) -> None:
        node = driver.CUDA_MEMSET_NODE_PARAMS()
        node.dst, node.value, node.elementSize = buffer.address, byte, 1
        node.width, node.height = buffer.nbytes, 1
        self._add(driver.cuGraphAddMemsetNode, node, self.device.context)

    def launch(self, kernel: Kernel, count: int, arguments: Sequence[Buffer | int]) -> None:
        node, parameters = driver.CUDA_KERNEL_NODE_PARAMS(), parameters_of(count, arguments)
        node.func, node.kernelParams = self.device.function(kernel), ctypes.addressof(parameters)
        shape = launch_shape(kernel, count)
        node.gridDimX, node.gridDimY, node.gridDimZ = shape[:3]
        node.blockDimX, node.blockDimY, node.blockDimZ, node.sharedMemBytes = shape[3:]
        self._add(driver.cuGraphAddKernelNode, node)

    def _add(self, add_node: Any, *node: Any) -> None:
        self._last = [checked(add_node(self._graph, self._last, len(self._last), *node))]

    def _allocate(self, size: int) -> tuple[int, object]:
        assert size <= len(self._free), "the work has changed, though its key has not"
        address, self._free = self._free.address, self._free[aligned(size) :]
        return address, None


class _Graph:
    """The work that `queue` does in a workspace, which begins with a copy of its data."""

    def __init__(self, device: Gpu, workspace: Buffer, queue: Queuer, data: Data) -> None:
        graph = checked(driver.cuGraphCreate(0))
        try:
            tape = _Tape(device, workspace, graph)
            self._data = tape.empty(data.shape, data.dtype)
            self._result = queue(tape, self._data)
            self._handle = checked(driver.cuGraphInstantiate(graph, 0))
        finally:
            driver.cuGraphDestroy(graph)
        weakref.finalize(self, driver.cuGraphExecDestroy, self._handle).atexit = False

    def run(self, stream: CudaStream, workspace: Buffer, data: Data) -> Buffer:
        stream.write(self._data, data)
        checked(driver.cuGraphLaunch(self._handle, stream.handle))
        return replace(self._result, owner=workspace.owner)


def replay(stream: CudaStream, key: Hashable, queue: Queuer, data: Data) -> Buffer:
    """Do what `Device.replay` says. The first run with a key only measures the workspace."""
    known = _recordings(stream.device, key)
    if not known.size:
        buffer, before = stream.fetch(data), stream.allocated
        result = queue(stream, buffer)
        known.size = aligned(data.nbytes) + stream.allocated - before
        return result
    workspace = stream.empty(known.size, "u1")
    graphs, address = known.graphs, workspace.address
    previous, known.latest = known.latest, address
    if not (graph := graphs.get(address)):
        # Recording costs more than a plain run, so it must not happen for ever-changing addresses.
        if len(graphs) >= _MOST_ADDRESSES and address != previous:
            del workspace
            return queue(stream, stream.fetch(data))
        graph = _Graph(stream.device, workspace, queue, data)
        known.graphs = dict([*graphs.items(), (address, graph)][-_MOST_ADDRESSES:])
    return graph.run(stream, workspace, data)


@functools.lru_cache(maxsize=_MOST_KEYS)
def _recordings(device: Gpu, key: Hashable) -> _Recordings:
    return _Recordings()
