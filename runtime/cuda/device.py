"""The CUDA back end, which calls NVIDIA's driver directly.

numba.cuda compiles the kernels but does not launch them. Its launches cost 39 microseconds, its
streams wait for the default stream, and its queued frees can stall the device from any thread.
Our streams are independent of each other. Their memory comes from a pool, and a freed buffer
returns to the pool once the stream that allocated it has run the work queued so far.
"""

import contextlib
import ctypes
import warnings
import weakref
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ...timeline import Recorder
from .. import interrupts
from ..compiler.cuda_target import CudaTarget
from ..compiler.target import compiling
from ..device import Buffer, Data, DeviceError, OutOfMemoryError, Queuer, Shape
from ..kernel import Kernel
from ..lock import DeviceLock
from .driver import checked, driver
from .graphs import replay
from .stream import CudaStream, Gpu

_USABLE = 0.75  # Plans take only this share of free memory, since a pool cannot use every gap.
_FOR_EVERY_GPU = 1  # CU_MEMHOSTALLOC_PORTABLE
_MOST_SHARED = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES


def device_count() -> int:
    checked(driver.cuInit(0))
    return checked(driver.cuDeviceGetCount())


def newest_cuda() -> int:
    """Return the newest major version of CUDA that the driver runs."""
    return checked(driver.cuDriverGetVersion()) // 1000


class MemoryUse(NamedTuple):
    """The bytes in msmlab's buffers on one GPU."""

    current: int
    peak: int


class _Allocation:
    """Memory from a GPU's pool, which goes back to the pool when this object is dropped."""

    __slots__ = ("address", "device", "stream")

    def __init__(self, device: "CudaDevice", stream: Any, address: int, size: int) -> None:
        self.device, self.stream, self.address = device, stream, address
        device.allocations[id(self)] = size

    def __del__(self, free: Any = driver.cuMemFreeAsync) -> None:
        del self.device.allocations[id(self)]
        if free(self.address, self.stream)[0]:  # This thread may have no current GPU.
            self.device.release(free, self.address, self.stream)


class CudaDevice(Gpu):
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
        if not self._attribute("MEMORY_POOLS_SUPPORTED"):
            raise DeviceError(f"msmlab needs CUDA's memory pools, and {self.model} offers none")
        self.target: CudaTarget = CudaTarget((major, minor))  # pyright: ignore[reportIncompatibleVariableOverride]
        self.context = checked(driver.cuDevicePrimaryCtxRetain(self._handle))
        self.allocations: dict[int, int] = {}  # sizes, by the id of their owner
        self.idle_streams, self.idle_events = {False: [], True: []}, []
        self._occupancy: dict[tuple[Kernel, int], int] = {}
        self._functions: dict[Kernel, Any] = {}
        with self.current():
            self.pool = self._create_pool()

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        """Send this thread's driver calls to this GPU during the block, and defer Ctrl-C."""
        with interrupts.uninterrupted():
            checked(driver.cuCtxPushCurrent(self.context))
            try:
                yield
            finally:
                driver.cuCtxPopCurrent()

    def stream(
        self, recorder: Recorder | None = None, job: int | None = None, urgent: bool = False
    ) -> CudaStream:
        return CudaStream(self, recorder, job, urgent)

    def replay(self, stream: CudaStream, key: Hashable, queue: Queuer, data: Data) -> Buffer:
        return replay(stream, key, queue, data)

    def function(self, kernel: Kernel) -> Any:
        """Return the driver's handle for a kernel, which is compiled and loaded at first use."""
        if kernel not in self._functions:
            with compiling, self.current():
                if kernel not in self._functions:
                    cubin = self.target.machine_code(kernel)
                    module = checked(driver.cuModuleLoadData(cubin))
                    name = self.target.entry_name(cubin)
                    function = checked(driver.cuModuleGetFunction(module, name))
                    checked(driver.cuFuncSetAttribute(function, _MOST_SHARED, kernel.shared_bytes))
                    self._functions[kernel] = function
        return self._functions[kernel]

    def resident_threads(self, kernel: Kernel) -> int:
        if (kernel, kernel.block) not in self._occupancy:
            occupancy = driver.cuOccupancyMaxActiveBlocksPerMultiprocessor
            with self.current():
                function = self.function(kernel)
                blocks = checked(occupancy(function, kernel.block, kernel.shared_bytes))
            self._occupancy[kernel, kernel.block] = blocks * kernel.block * self.multiprocessors
        return self._occupancy[kernel, kernel.block]

    def room_for(self, size: int) -> int:
        if self.memory_limit is not None:
            size = min(size, int(max(self.memory_limit - self.bytes_held, 0) * _USABLE))
        with self.current():
            spare = self._pool_figure("RESERVED_MEM_CURRENT") - self._pool_figure(
                "USED_MEM_CURRENT"
            )
            if size > spare * _USABLE:  # Asking the driver can take milliseconds.
                status, free, _ = driver.cuMemGetInfo()
                checked((status,))
                spare += free
        return min(size, int(spare * _USABLE))

    @property
    def bytes_held(self) -> int:
        """The bytes in live buffers. The pool's own figure lags until the streams catch up."""
        return sum(self.allocations.copy().values())

    def allocate(self, size: int, stream: Any) -> tuple[int, object]:
        """Take memory from the pool for a stream. Return its address, and the object to drop."""
        limit, full = self.memory_limit, driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY
        # Refuse a hopeless size here, as the driver would take all free memory before it failed.
        if size <= self.total_memory and (limit is None or self.bytes_held + size <= limit):
            for _ in range(2):
                result = driver.cuMemAllocFromPoolAsync(max(size, 16), self.pool, stream)
                if result[0] != full:
                    address = int(checked(result))
                    return address, _Allocation(self, stream, address, size)
                self.trim()  # Give up gaps that are too small, and what the attempt has gathered.
        raise OutOfMemoryError(f"{self.name} has no room for {size:,} bytes more")

    def pinned(self, shape: Shape, dtype: DTypeLike) -> NDArray[Any]:
        size = int(np.prod(shape)) * np.dtype(dtype).itemsize
        with self.current():
            status, address = driver.cuMemHostAlloc(max(size, 1), _FOR_EVERY_GPU)
            if status:
                message = f"host memory cannot be pinned ({status.name}), so uploads are slower"
                warnings.warn(message, RuntimeWarning, stacklevel=1)
                return super().pinned(shape, dtype)
            memory: Any = (ctypes.c_char * size).from_address(address := int(address))
            weakref.finalize(memory, self.release, driver.cuMemFreeHost, address).atexit = False
        return np.frombuffer(memory, dtype).reshape(shape)

    def release(self, free: Any, *arguments: Any) -> None:
        """Call one of the driver's freeing functions, from any thread, and ignore its failure."""
        with contextlib.suppress(DeviceError), self.current():
            free(*arguments)

    def synchronize(self) -> None:
        """Wait for every stream, those of other libraries too."""
        with self.current():
            checked(driver.cuCtxSynchronize())

    def memory_use(self) -> MemoryUse:
        """Return the bytes that buffers hold, and the most that they held since the last call."""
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


def borrow(array: Any) -> tuple[int, Shape, np.dtype[Any], int]:
    """Return the address, shape, type and GPU number of another library's array."""
    interface = array.__cuda_array_interface__
    address, shape, dtype = interface["data"][0], interface["shape"], np.dtype(interface["typestr"])
    packed = tuple(dtype.itemsize * int(np.prod(shape[k + 1 :])) for k in range(len(shape)))
    if interface.get("strides") not in (None, packed) or address % 16:
        raise ValueError("a GPU array must be contiguous and aligned to 16 bytes")
    ordinal = driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
    index = int(checked(driver.cuPointerGetAttribute(ordinal, address))) if address else 0
    return address, tuple(shape), dtype, index
