"""A stand-in for the CUDA driver, so that the GPU's host code runs on a machine without one.

Its streams are threads, its memory is the host's, and its kernels are the CPU's. So it tests the
order of copies, launches, waits and frees, and says nothing of a GPU's machine code or speed.
"""

import collections
import ctypes
import enum
import importlib.util
import queue
import sys
import threading
import time
from importlib.machinery import PathFinder
from types import SimpleNamespace
from unittest import mock

import numpy as np

from msmlab.runtime import CpuDevice, cuda

MEMORY = 2**33
SHARED_MEMORY = 2**16  # for one block at compute capability 7.5, the oldest that msmlab supports
ATTRIBUTES = {"MULTIPROCESSOR_COUNT": 1, "MAJOR": 9, "MINOR": 0, "MEMORY_POOLS_SUPPORTED": 1}
CALLS = {
    2000: "cuInit cuDeviceGet cuDeviceGetAttribute cuDeviceGetCount cuDeviceGetName "
    "cuCtxSynchronize cuModuleLoadData cuModuleGetFunction cuMemFreeHost cuStreamSynchronize "
    "cuEventCreate cuEventRecord cuEventElapsedTime",
    2020: "cuDriverGetVersion cuMemHostAlloc",
    3020: "cuDeviceTotalMem cuMemGetInfo cuMemsetD8Async cuStreamWaitEvent "
    "cuMemcpyDtoDAsync cuMemcpyDtoHAsync cuMemcpyHtoDAsync",
    4000: "cuCtxPushCurrent cuCtxPopCurrent cuLaunchKernel cuPointerGetAttribute",
    5050: "cuStreamCreateWithPriority",
    6000: "cuGetErrorString",
    6050: "cuOccupancyMaxActiveBlocksPerMultiprocessor",
    7000: "cuDevicePrimaryCtxRetain",
    9000: "cuFuncSetAttribute",
    10000: "cuGraphCreate cuGraphAddMemsetNode cuGraphLaunch cuGraphDestroy cuGraphExecDestroy",
    11020: "cuMemPoolCreate cuMemPoolGetAttribute cuMemPoolSetAttribute cuMemPoolTrimTo "
    "cuMemAllocFromPoolAsync cuMemFreeAsync",
    11040: "cuGraphInstantiate",
    12000: "cuGraphAddKernelNode",
}
"""The calls that msmlab may make, by the CUDA version that cuda-bindings 12.9 asks the driver for.

It passes that version to `cuGetProcAddress`. None may be over 12000, which stands for CUDA 12.0.
"""


class Names:
    """An enumeration whose members are their names."""

    def __getattr__(self, name):
        return name


class Status(enum.IntEnum):
    CUDA_ERROR_OUT_OF_MEMORY = 2
    CUDA_ERROR_NOT_FOUND = 500


class Event:
    time_s = None
    reached = None


class Stream:
    def __init__(self):
        self.work, self.error = queue.SimpleQueue(), None  # whose `put` is safe in a destructor
        threading.Thread(target=self.run, name="fake stream", daemon=True).start()

    def run(self):
        while True:
            try:
                self.work.get()()
            except Exception as error:
                self.error = error

    def queue(self, function, *arguments):
        self.work.put(lambda: function(*arguments))
        return (0,)

    def drain(self):
        self.queue((drained := threading.Event()).set)
        drained.wait()
        error, self.error = self.error, None
        if error:
            raise error
        return (0,)


class Driver:
    CUdevice_attribute = CUmemPool_attribute = CUmemAllocationType = Names()
    CUmemLocationType = CUpointer_attribute = CUfunction_attribute = Names()
    CUresult = Status
    CUstream_flags = SimpleNamespace(CU_STREAM_NON_BLOCKING=SimpleNamespace(value=1))
    CUDA_KERNEL_NODE_PARAMS = CUDA_MEMSET_NODE_PARAMS = SimpleNamespace
    cuuint64_t = int

    def __init__(self):
        self.cpu, self.streams, self.replays = CpuDevice(1), [], 0
        self.blocks, self.peak, self.pinnings = {}, 0, 0
        self.pinned, self.can_pin, self.most_shared = {}, True, {}
        self.contexts = collections.Counter()  # how many each thread has pushed

    def __getattr__(self, name):
        """The calls that set something up, or give a handle that nothing looks into."""
        if name in (
            "cuDeviceGet",
            "cuDevicePrimaryCtxRetain",
            "cuMemPoolCreate",
            "cuMemPoolTrimTo",
        ):
            return lambda *_: (0, None)
        raise AttributeError(name)

    def CUmemPoolProps(self):
        return SimpleNamespace(location=SimpleNamespace())

    def cuInit(self, _):
        return (0,)

    def cuDriverGetVersion(self):
        return 0, 13000

    def cuGetErrorString(self, status):
        return 0, status.name.lower().encode()

    def cuCtxPushCurrent(self, _):
        self.contexts[threading.get_ident()] += 1
        return (0,)

    def cuCtxPopCurrent(self):
        self.contexts[threading.get_ident()] -= 1
        return 0, None

    def cuDeviceGetCount(self):
        return 0, 1

    def cuPointerGetAttribute(self, *_):
        return 0, 0

    def cuDeviceGetName(self, *_):
        return 0, b"fake driver on the CPU"

    def cuDeviceTotalMem(self, _):
        return 0, MEMORY

    def cuDeviceGetAttribute(self, attribute, _):
        return 0, next(value for name, value in ATTRIBUTES.items() if attribute.endswith(name))

    def cuOccupancyMaxActiveBlocksPerMultiprocessor(self, *_):
        return 0, 1

    def cuModuleLoadData(self, kernel):
        return 0, kernel

    def cuModuleGetFunction(self, kernel, name):
        return (0, kernel) if name == kernel.name else (Status.CUDA_ERROR_NOT_FOUND, None)

    def cuFuncSetAttribute(self, kernel, attribute, size):
        assert attribute.endswith("MAX_DYNAMIC_SHARED_SIZE_BYTES") and size <= SHARED_MEMORY
        self.most_shared[kernel] = size
        return (0,)

    def launched(self, kernel, shared_bytes, parameters):
        needed = kernel.team.shared_bytes if kernel.team else 0
        assert needed <= shared_bytes <= self.most_shared[kernel]
        pointers = (ctypes.c_int64 * (1 + len(kernel.argument_types))).from_address(parameters)
        count, *arguments = (ctypes.c_int64.from_address(p).value for p in pointers)
        return self.cpu.run, kernel, count, arguments

    def cuLaunchKernel(self, kernel, *launch):
        *_, shared_bytes, stream, parameters, _ = launch
        return stream.queue(*self.launched(kernel, shared_bytes, parameters))

    def cuGraphCreate(self, _):
        return 0, []

    def add_node(self, graph, after, call):
        assert after == [len(graph) - 1][: len(graph)]
        graph.append(call)
        return 0, len(graph) - 1

    def cuGraphAddKernelNode(self, graph, after, _, node):
        call = self.launched(node.func, node.sharedMemBytes, node.kernelParams)
        return self.add_node(graph, after, call)

    def cuGraphAddMemsetNode(self, graph, after, _, node, context):
        return self.add_node(graph, after, (ctypes.memset, node.dst, node.value, node.width))

    def cuGraphInstantiate(self, graph, _):
        return 0, list(graph)

    def cuGraphDestroy(self, graph):
        graph.clear()
        return (0,)

    cuGraphExecDestroy = cuGraphDestroy

    def cuGraphLaunch(self, graph, stream):
        self.replays += 1
        for call in graph:
            stream.queue(*call)
        return (0,)

    def cuStreamCreateWithPriority(self, *_):
        self.streams.append(stream := Stream())
        return 0, stream

    def cuStreamSynchronize(self, stream):
        return stream.drain()

    def cuCtxSynchronize(self):
        for stream in list(self.streams):
            stream.drain()
        return (0,)

    def cuEventCreate(self, _):
        return 0, Event()

    def cuEventRecord(self, event, stream):
        def reach(reached):
            if event.reached is reached:
                event.time_s = time.perf_counter()
            reached.set()

        event.reached, event.time_s = threading.Event(), None
        return stream.queue(reach, event.reached)

    def cuStreamWaitEvent(self, stream, event, _):
        return stream.queue(event.reached.wait)

    def cuEventElapsedTime(self, first, second):
        return 0, (second.time_s - first.time_s) * 1e3

    def used(self):
        return sum(block.nbytes for block in self.blocks.copy().values())

    def cuMemGetInfo(self):
        return 0, MEMORY - self.used(), MEMORY

    def cuMemPoolGetAttribute(self, _, name):
        return 0, self.peak if name.endswith("HIGH") else self.used()

    def cuMemPoolSetAttribute(self, *_):
        self.peak = 0
        return (0,)

    def cuMemAllocFromPoolAsync(self, size, *_):
        block = np.full(size, 0xA5, np.uint8)  # reading it too early gives a wrong answer
        self.blocks[block.ctypes.data] = block
        self.peak = max(self.peak, self.used())
        return 0, block.ctypes.data

    def cuMemFreeAsync(self, address, stream):
        return stream.queue(self.blocks.pop, address)

    def cuMemHostAlloc(self, size, _):
        if not self.can_pin:
            return Status.CUDA_ERROR_OUT_OF_MEMORY, None
        address = ctypes.addressof(block := ctypes.create_string_buffer(size))
        self.pinned[address], self.pinnings = block, self.pinnings + 1
        return 0, address

    def cuMemFreeHost(self, address):
        del self.pinned[address]
        return (0,)

    def cuMemsetD8Async(self, address, byte, size, stream):
        return stream.queue(ctypes.memset, address, byte, size)

    def copy(self, target, source, size, stream):
        return stream.queue(ctypes.memmove, target, source, size)

    cuMemcpyDtoDAsync = cuMemcpyHtoDAsync = cuMemcpyDtoHAsync = copy


def modules_over(driver):
    """`msmlab.runtime.cuda.device`, from copies of the modules that call the driver."""
    with mock.patch.dict(sys.modules, {"cuda.bindings.driver": driver}):
        for name in ("driver", "stream", "graphs", "device"):
            spec = PathFinder.find_spec(f"msmlab.runtime.cuda.{name}", cuda.__path__)
            module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
    return module


def make_gpu(index=0):
    """A real `CudaDevice`. `driver` is its own fake driver."""
    gpu = modules_over(driver := Driver()).CudaDevice(index)
    gpu.target = SimpleNamespace(machine_code=lambda k: k, entry_name=lambda k: k.name)
    gpu.driver = driver
    return gpu
