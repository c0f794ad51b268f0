"""The CUDA back end, on the driver API.

numba.cuda compiles the kernels but does not launch them. Its launches cost 39 microseconds, its
streams wait for the default stream, and its queued frees can stall the device from any thread.
Here streams are independent, and memory comes from a pool and returns to it in stream order.
"""

import contextlib
import ctypes
import importlib
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..timeline import Recorder
from ..timeline.lanes import CALLER
from .cuda_target import CudaTarget
from .device import Buffer, Data, Device, DeviceError, Shape, Stream, host_array, slots
from .kernel import Kernel
from .lock import DeviceLock
from .target import compiling

driver: Any = importlib.import_module("cuda.bindings.driver")
_USABLE = 0.75  # of free memory: a pool cannot use every gap


def checked(result: tuple[Any, ...]) -> Any:
    """The value that a driver call returned, if it succeeded."""
    if result[0]:
        cause = driver.cuGetErrorString(result[0])[1] or b"no description"
        raise DeviceError(f"{cause.decode()} ({result[0].name})")
    return result[1] if len(result) > 1 else None


def device_count() -> int:
    checked(driver.cuInit(0))
    return checked(driver.cuDeviceGetCount())


class MemoryUse(NamedTuple):
    """Bytes in this library's buffers on one GPU."""

    current: int
    peak: int


class CudaDevice(Device):
    """A GPU. Set `memory_limit`, in bytes, to make it act as a smaller card."""

    memory_limit: int | None = None
    is_cuda = True

    def __init__(self, index: int) -> None:
        self.index, self.name, self.lock = index, f"cuda:{index}", DeviceLock()
        self._handle = checked(driver.cuDeviceGet(index))
        self.model = checked(driver.cuDeviceGetName(96, self._handle)).split(b"\0")[0].decode()
        self.total_memory: int = checked(driver.cuDeviceTotalMem(self._handle))
        self.multiprocessors = self._attribute("MULTIPROCESSOR_COUNT")
        major, minor = (self._attribute(f"COMPUTE_CAPABILITY_{n}") for n in ("MAJOR", "MINOR"))
        if (major, minor) < (7, 5):
            raise DeviceError(f"{self.model} is sm_{major}{minor}, and the kernels need sm_75")
        self.target = CudaTarget((major, minor))
        self.context = checked(driver.cuDevicePrimaryCtxRetain(self._handle))
        self.allocations: dict[int, int] = {}  # sizes, by the id of their owner
        self.idle_streams: dict[bool, list[Any]] = {False: [], True: []}  # by urgency
        self.idle_events: list[Any] = []
        self._occupancy: dict[tuple[Kernel, int], int] = {}
        self._functions: dict[Kernel, Any] = {}
        with self.current():
            self.pool = self._create_pool()

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        """Point this thread's driver calls at this device."""
        checked(driver.cuCtxPushCurrent(self.context))
        try:
            yield
        finally:
            driver.cuCtxPopCurrent()

    def stream(
        self, recorder: Recorder | None = None, job: int | None = None, urgent: bool = False
    ) -> "CudaStream":
        return CudaStream(self, recorder, job, urgent)

    def function(self, kernel: Kernel) -> Any:
        if kernel not in self._functions:
            with compiling, self.current():
                if kernel not in self._functions:
                    module = checked(driver.cuModuleLoadData(self.target.machine_code(kernel)))
                    function = checked(driver.cuModuleEnumerateFunctions(1, module))[0]
                    checked(driver.cuFuncLoad(function))
                    self._functions[kernel] = function
        return self._functions[kernel]

    def resident_threads(self, kernel: Kernel) -> int:
        if (kernel, kernel.block) not in self._occupancy:
            occupancy = driver.cuOccupancyMaxActiveBlocksPerMultiprocessor
            with self.current():
                blocks = checked(occupancy(self.function(kernel), kernel.block, 0))
            self._occupancy[kernel, kernel.block] = blocks * kernel.block * self.multiprocessors
        return self._occupancy[kernel, kernel.block]

    def room_for(self, size: int) -> int:
        if self.memory_limit is not None:
            size = min(size, int(max(self.memory_limit - self.bytes_held, 0) * _USABLE))
        with self.current():
            spare = self._pool_figure("RESERVED_MEM_CURRENT") - self._pool_figure(
                "USED_MEM_CURRENT"
            )
            if size > spare * _USABLE:  # asking the driver can take milliseconds
                status, free, _ = driver.cuMemGetInfo()
                checked((status,))
                spare += free
        return min(size, int(spare * _USABLE))

    @property
    def bytes_held(self) -> int:
        """In live buffers. Unlike the pool's own figure, it does not lag behind the streams."""
        return sum(self.allocations.copy().values())

    def pinned(self, shape: Shape, dtype: DTypeLike) -> NDArray[Any]:
        size = int(np.prod(shape)) * np.dtype(dtype).itemsize
        with self.current():
            address = int(checked(driver.cuMemHostAlloc(max(size, 1), 1)))  # 1: for every GPU
        memory: Any = (ctypes.c_char * size).from_address(address)
        weakref.finalize(memory, self.release, driver.cuMemFreeHost, address).atexit = False
        return np.frombuffer(memory, dtype).reshape(shape)

    def release(self, free: Any, *arguments: Any) -> None:
        """Call a freeing function from whichever thread dropped the last reference."""
        with contextlib.suppress(DeviceError), self.current():
            free(*arguments)

    def memory_use(self) -> MemoryUse:
        """What buffers hold now, and the most that they have held since the last call."""
        with self.current():
            checked(driver.cuCtxSynchronize())
            use = MemoryUse(
                self._pool_figure("USED_MEM_CURRENT"), self._pool_figure("USED_MEM_HIGH")
            )
            high = driver.CUmemPool_attribute.CU_MEMPOOL_ATTR_USED_MEM_HIGH
            checked(driver.cuMemPoolSetAttribute(self.pool, high, driver.cuuint64_t(0)))
        return use

    def trim(self) -> None:
        """Give the pool's unused memory back to the driver, for other programs to use."""
        with self.current():
            checked(driver.cuCtxSynchronize())
            checked(driver.cuMemPoolTrimTo(self.pool, 0))

    def _attribute(self, name: str) -> int:
        attribute = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return checked(driver.cuDeviceGetAttribute(attribute, self._handle))

    def _pool_figure(self, name: str) -> int:
        attribute = getattr(driver.CUmemPool_attribute, f"CU_MEMPOOL_ATTR_{name}")
        return int(checked(driver.cuMemPoolGetAttribute(self.pool, attribute)))

    def _create_pool(self) -> Any:
        properties = driver.CUmemPoolProps()
        properties.allocType = driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        properties.location.type = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        properties.location.id = self.index
        pool = checked(driver.cuMemPoolCreate(properties))
        threshold = driver.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
        checked(driver.cuMemPoolSetAttribute(pool, threshold, driver.cuuint64_t(2**64 - 1)))
        return pool


class _Allocation:
    __slots__ = ("address", "device", "stream")

    def __init__(self, device: CudaDevice, stream: Any, address: int, size: int) -> None:
        self.device, self.stream, self.address = device, stream, address
        device.allocations[id(self)] = size

    def __del__(self, free: Any = driver.cuMemFreeAsync) -> None:
        del self.device.allocations[id(self)]
        if free(self.address, self.stream)[0]:  # this thread may have no current context
            self.device.release(free, self.address, self.stream)


class _Stage(NamedTuple):
    name: str
    start: Any
    end: Any
    queued_after: int | None


class CudaStream(Stream):
    device: CudaDevice  # pyright: ignore[reportIncompatibleVariableOverride]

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
                # The stream is idle, so this event happens now: it ties the two clocks together.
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
                upcoming = reserve(following)  # now, so that its copy does not wait for this work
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
        with self._waiting():  # a copy to ordinary memory blocks until the stream reaches it
            if array.nbytes:
                copy = driver.cuMemcpyDtoHAsync
                checked(copy(array.ctypes.data, buffer.address, array.nbytes, self.handle))
        return array

    def launch(self, kernel: Kernel, count: int, arguments: Sequence[Buffer | int]) -> None:
        values = (ctypes.c_int64 * (len(arguments) + 1))(count, *slots(arguments))
        first = ctypes.addressof(values)
        pointers = (ctypes.c_int64 * len(values))(*range(first, first + 8 * len(values), 8))
        shape = (count if kernel.team else -(-count // kernel.block), 1, 1, kernel.block, 1, 1)
        function, parameters = self.device.function(kernel), ctypes.addressof(pointers)
        checked(driver.cuLaunchKernel(function, *shape, 0, self.handle, parameters, 0))

    def synchronize(self) -> None:
        with self._waiting():
            pass

    def _allocate(self, size: int) -> tuple[int, object]:
        limit = self.device.memory_limit
        if limit is not None and self.device.bytes_held + size > limit:
            raise self._no_room(size)
        if size > self.device.total_memory:  # the driver would first take all that there is
            raise self._no_room(size)
        request, full = (
            (max(size, 16), self.device.pool, self.handle),
            driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY,
        )
        result = driver.cuMemAllocFromPoolAsync(*request)
        if result[0] == full:
            self.device.trim()  # the pool may be sitting on gaps that are each too small
            result = driver.cuMemAllocFromPoolAsync(*request)
        if result[0] == full:
            self.device.trim()  # or it keeps all that it gathered in the attempt
            raise self._no_room(size)
        address = int(checked(result))
        return address, _Allocation(self.device, self.handle, address, size)

    def _no_room(self, size: int) -> DeviceError:
        return DeviceError(f"{self.device.name} has no room for {size:,} bytes more")

    def _event(self) -> Any:
        try:
            event = self.device.idle_events.pop()
        except IndexError:
            event = checked(driver.cuEventCreate(0))
        checked(driver.cuEventRecord(event, self.handle))
        return event

    @contextlib.contextmanager
    def _timed(self, recorder: Recorder, name: str) -> Iterator[None]:
        start, queued_after = self._event(), recorder.latest()
        try:
            with recorder.nvtx_range(name, self.job):
                yield
        finally:
            self._stages.append(_Stage(name, start, self._event(), queued_after))

    @contextlib.contextmanager
    def _waiting(self) -> Iterator[None]:
        """Drain the stream after the block, and record the stages that this completes."""
        recorder = self.recorder if self._stages and not self._in_stage else None
        wait = recorder and recorder.span("device wait", CALLER, job=self.job, wait=True)
        with wait or contextlib.nullcontext() as span:
            yield
            checked(driver.cuStreamSynchronize(self.handle))
            self._kept.clear()
            if recorder and span:
                span.after.append(self._record_stages(recorder))

    def _record_stages(self, recorder: Recorder) -> int | None:
        for name, *events, queued_after in self._stages:
            elapsed_ms = [checked(driver.cuEventElapsedTime(self._origin, e)) for e in events]
            start_s, end_s = (self._origin_s + ms / 1e3 for ms in elapsed_ms)
            after = [self._last_span, queued_after]
            lane = self.device.name
            self._last_span = recorder.add(name, lane, start_s, end_s, job=self.job, after=after)
            self.device.idle_events += events
        self._stages.clear()
        return self._last_span


def borrow(array: Any) -> tuple[int, Shape, np.dtype[Any], int]:
    """The address, shape, type and GPU of another library's array, once it has been written."""
    interface = array.__cuda_array_interface__
    address, shape, dtype = interface["data"][0], interface["shape"], np.dtype(interface["typestr"])
    packed = tuple(dtype.itemsize * int(np.prod(shape[k + 1 :])) for k in range(len(shape)))
    if interface.get("strides") not in (None, packed) or address % 16:
        raise ValueError("a GPU array must be contiguous and aligned to 16 bytes")
    ordinal = driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
    index = int(checked(driver.cuPointerGetAttribute(ordinal, address))) if address else 0
    return address, tuple(shape), dtype, index
