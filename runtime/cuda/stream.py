"""A CUDA stream, which queues copies and launches and returns before the GPU has run them.

An *event* is a marker in a stream. The GPU notes the time at which it reaches one, so two events
time a stage. Another stream can also wait for an event.

While a stream is open, Ctrl-C takes effect only at a launch, after a download, or at the end of the
`with` block. The stream therefore always finishes its queued work before its memory is used again.
"""

import contextlib
import ctypes
import time
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ...timeline import Recorder
from ...timeline.lanes import CALLER
from .. import interrupts
from ..device import Buffer, Data, Device, Stream, host_array, slots
from ..kernel import Kernel
from .driver import checked, driver


class Gpu(Device):
    """The part of a `CudaDevice` that its streams use."""

    context: Any
    idle_streams: dict[bool, list[Any]]  # handles for use again, by whether they are urgent
    idle_events: list[Any]

    @abstractmethod
    def current(self) -> contextlib.AbstractContextManager[None]: ...

    @abstractmethod
    def function(self, kernel: Kernel) -> Any: ...

    @abstractmethod
    def allocate(self, size: int, stream: Any) -> tuple[int, object]: ...


def aligned(size: int) -> int:
    """Round a size up, so that a buffer that follows it is aligned as the driver's are."""
    return -(-size // 256) * 256


def launch_shape(kernel: Kernel, count: int) -> tuple[int, ...]:
    """Return the blocks and the threads of each, in three dimensions, then the shared bytes."""
    blocks = count if kernel.team else -(-count // kernel.block)
    return blocks, 1, 1, kernel.block, 1, 1, kernel.shared_bytes


def parameters_of(count: int, arguments: Sequence[Buffer | int]) -> ctypes.Array[ctypes.c_int64]:
    """Return an array with the address of each parameter, followed by the parameters."""
    length = len(arguments) + 1
    array = (ctypes.c_int64 * (2 * length))()
    first = ctypes.addressof(array) + 8 * length
    array[:] = [*range(first, first + 8 * length, 8), count, *slots(arguments)]
    return array


class _Stage(NamedTuple):
    name: str
    start: Any
    end: Any
    queued_after: int | None
    queued_s: float


class CudaStream(Stream):
    device: Gpu  # pyright: ignore[reportIncompatibleVariableOverride]
    allocated = 0  # the bytes of all its buffers so far, freed or not

    def __enter__(self) -> Self:
        self._stages: list[_Stage] = []
        self._last_span: int | None = None
        with contextlib.ExitStack() as stack:
            stack.enter_context(self.device.current())
            try:
                self.handle = self.device.idle_streams[self.urgent].pop()
            except IndexError:
                flags = driver.CUstream_flags.CU_STREAM_NON_BLOCKING.value
                self.handle = checked(driver.cuStreamCreateWithPriority(flags, -self.urgent))
            stack.callback(self.device.idle_streams[self.urgent].append, self.handle)
            if self.recorder:
                # The GPU reaches this event at once, so it ties the GPU's clock to the host's.
                self._origin_s, self._origin = time.perf_counter(), self._event()
                stack.callback(self.device.idle_events.append, self._origin)
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *error: object) -> None:
        with self._cleanup:
            self.synchronize()

    def fetch(self, source: Data) -> Buffer:
        return (
            source
            if isinstance(source, Buffer) and self.device.holds(source)
            else self.copy(source)
        )

    def feed(self, batches: Sequence[Sequence[Data]], work: Callable[..., None]) -> None:
        if len(batches) < 2 or all(map(self.device.holds, batches[0])):
            return super().feed(batches, work)

        def reserve(batch: Sequence[Data]) -> list[Any]:
            buffers = [s if self.device.holds(s) else self.empty(s.shape, s.dtype) for s in batch]
            copier.wait_for(self)
            return buffers

        with self.device.stream() as copier:
            upcoming = reserve(batches[0])
            for batch, following in zip(batches, [*batches[1:], ()], strict=True):
                current = upcoming
                for buffer, source in zip(current, batch, strict=True):
                    if buffer is not source:
                        copier.write(buffer, source)
                self.wait_for(copier)
                # Reserve before queuing the work, or the next upload would wait for that work.
                upcoming = reserve(following)
                work(*current)

    def wait_for(self, other: Any) -> None:
        event = other._event()
        checked(driver.cuStreamWaitEvent(self.handle, event, 0))
        self.device.idle_events.append(event)

    def _write(self, target: Buffer, source: Data) -> None:
        if not target.nbytes:
            return
        if isinstance(source, Buffer) and source.device is self.device:
            copy, address = driver.cuMemcpyDtoDAsync, source.address
        else:
            source = host_array(source)
            copy, address = driver.cuMemcpyHtoDAsync, source.ctypes.data
            self.keep(source)
        checked(copy(target.address, address, target.nbytes, self.handle))

    def fill(self, buffer: Buffer, byte: int) -> None:
        if buffer.nbytes:
            checked(driver.cuMemsetD8Async(buffer.address, byte, buffer.nbytes, self.handle))

    def download(self, buffer: Buffer, out: NDArray[Any] | None = None) -> NDArray[Any]:
        array = np.empty(buffer.shape, buffer.dtype) if out is None else out
        assert array.nbytes == buffer.nbytes and array.flags.c_contiguous
        with self._waiting():  # A copy to unpinned memory blocks, and so is part of the wait.
            if array.nbytes:
                copy = driver.cuMemcpyDtoHAsync
                checked(copy(array.ctypes.data, buffer.address, array.nbytes, self.handle))
        interrupts.deliver()
        return array

    def launch(self, kernel: Kernel, count: int, arguments: Sequence[Buffer | int]) -> None:
        function, parameters = self.device.function(kernel), parameters_of(count, arguments)
        shape, address = launch_shape(kernel, count), ctypes.addressof(parameters)
        interrupts.deliver()
        checked(driver.cuLaunchKernel(function, *shape, self.handle, address, 0))

    def synchronize(self) -> None:
        with self._waiting():
            pass

    def _allocate(self, size: int) -> tuple[int, object]:
        self.allocated += aligned(size)
        return self.device.allocate(size, self.handle)

    def _event(self) -> Any:
        try:
            event = self.device.idle_events.pop()
        except IndexError:
            event = checked(driver.cuEventCreate(0))
        checked(driver.cuEventRecord(event, self.handle))
        return event

    @contextlib.contextmanager
    def _timed(self, recorder: Recorder, name: str) -> Iterator[None]:
        queued_s, start, queued_after = time.perf_counter(), self._event(), recorder.latest()
        try:
            with recorder.around_stage(name, self.job):
                yield
        finally:
            self._stages.append(_Stage(name, start, self._event(), queued_after, queued_s))

    @contextlib.contextmanager
    def _waiting(self) -> Iterator[None]:
        """Wait for the queued work after the block, and record the stages that have finished."""
        recorder = self.recorder if self._stages and not self._in_stage else None
        wait = recorder and recorder.span("device wait", CALLER, job=self.job, wait=True)
        with wait or contextlib.nullcontext() as span:
            yield
            checked(driver.cuStreamSynchronize(self.handle))
            self._kept.clear()
            if recorder and span:
                span.after.append(self._record_stages(recorder))

    def _record_stages(self, recorder: Recorder) -> int | None:
        for name, *events, queued_after, queued_s in self._stages:
            elapsed_ms = [checked(driver.cuEventElapsedTime(self._origin, e)) for e in events]
            # The GPU reaches the first event late if the driver is busy, such as with pinning.
            # No stage can begin before it was queued, so move the origin until that holds.
            self._origin_s = max(self._origin_s, queued_s - elapsed_ms[0] / 1e3)
            start_s, end_s = (self._origin_s + ms / 1e3 for ms in elapsed_ms)
            after = [self._last_span, queued_after]
            lane = self.device.name
            self._last_span = recorder.add(name, lane, start_s, end_s, job=self.job, after=after)
            self.device.idle_events += events
        self._stages.clear()
        return self._last_span
