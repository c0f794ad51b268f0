"""What sweeps and proofs on a Dask cluster share. Only they import this, and so `distributed`."""

import contextlib
import itertools
import os
import socket
import threading
import uuid
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic, NamedTuple, TypeVar

from ..runtime import Device, get_device

try:
    import distributed
except ImportError:
    raise ImportError("a cluster needs the package distributed: msmlab's `dask` extra") from None

State = TypeVar("State")
Item = TypeVar("Item")
_TASKS_PER_THREAD = 2  # one that runs and one that waits, so the inputs are not all sent at once


class Lost(NamedTuple):
    """In place of the result of a task that Dask gave up on."""

    message: str


class Service(Generic[State]):
    """Something costly, which each worker makes once and then uses for any number of tasks.

    Workers that join later, or replace lost ones, make it too.
    """

    def __init__(self, client: distributed.Client, make: Callable[..., State]) -> None:
        self._client, self._name = client, f"msmlab-{uuid.uuid4().hex}"
        self._numbers = itertools.count()
        client.register_plugin(_Keeper(make), name=self._name)

    def map(
        self, work: Callable[[Callable[..., State], Item], Any], items: Iterable[Item]
    ) -> Iterator[tuple[Item, Any]]:
        """Each item with `work(state, item)`, or with `Lost`, as they finish.

        `state(*arguments)` gives the worker's own, made from those arguments at its first call.
        Dask repeats the tasks of a worker that it loses. Task names say nothing of the items.
        """
        sent: dict[Any, Item] = {}
        arrivals: Any = distributed.as_completed(loop=self._client.loop)
        waiting = iter(items)

        def top_up() -> None:
            threads: Any = self._client.nthreads()
            room = _TASKS_PER_THREAD * max(sum(threads.values()), 1) - len(sent)
            for item in itertools.islice(waiting, max(room, 0)):
                key, task = f"{self._name}-{next(self._numbers)}", _Task(self._name, work, item)
                with warnings.catch_warnings():  # scattered data would die with its worker
                    warnings.filterwarnings("ignore", "Sending large graph")
                    future = self._client.submit(_perform, task, key=key, pure=False)
                sent[future] = item
                arrivals.add(future)

        try:
            top_up()
            for future in arrivals:
                try:
                    result = future.result()
                except distributed.KilledWorker:
                    result = Lost("every worker that tried it died")
                yield sent.pop(future), result
                future.release()
                top_up()
        finally:
            if sent and self._client.status == "running":
                self._client.cancel(list(sent))

    def close(self) -> None:
        if self._client.status == "running":
            with contextlib.suppress(ValueError):  # it is closed already
                self._client.unregister_worker_plugin(self._name)


def on_each_worker(client: distributed.Client, function: Callable[[], Item]) -> dict[str, Item]:
    """By the worker's address."""
    answers: Any = client.run(function)
    return answers


def check_workers(client: distributed.Client, device: str | Device) -> dict[str, str]:
    """Each worker's model of device. Two workers on one GPU get a warning."""
    if not isinstance(client, distributed.Client):
        raise TypeError(f"expected a dask.distributed Client, not {type(client).__name__}")
    if not isinstance(device, str):
        raise TypeError("on a cluster, give the device by name: each worker has its own")
    found: Any = client.run(_device_here, device)
    if not found:
        raise ValueError("the cluster has no workers: see the client's wait_for_workers")
    gpus = [gpu for _, gpu in found.values() if gpu]
    if len(set(gpus)) < len(gpus):
        message = "several workers share a GPU, and will slow each other: start one for each GPU"
        warnings.warn(message, stacklevel=3)
    return {address: model for address, (model, _) in found.items()}


def _device_here(name: str) -> tuple[str, str | None]:
    """The model, and for a GPU which card of which machine it is."""
    device = get_device(name)
    if not device.is_cuda:
        return device.model, None
    return device.model, f"{socket.gethostname()} {card_of(device.name)}"


def card_of(name: str) -> str:
    """What the machine calls the GPU that this process calls `name`."""
    index, visible = name.removeprefix("cuda:"), os.environ.get("CUDA_VISIBLE_DEVICES")
    return visible.split(",")[int(index)].strip() if visible else index


class _Keeper(distributed.WorkerPlugin):
    """It makes the state within a task: `setup` runs in the loop that sends the heartbeats."""

    def __init__(self, make: Callable[..., Any]) -> None:
        self._make = make

    def setup(self, worker: Any) -> None:
        self._making, self._made = threading.Lock(), []

    def teardown(self, worker: Any) -> None:
        self._made.clear()

    def state(self, *arguments: Any) -> Any:
        with self._making:
            if not self._made:
                self._made.append(self._make(*arguments))
            return self._made[0]


class _Task:
    """Dask looks into tuples and lists, and logs a failed task's arguments. This is opaque."""

    def __init__(self, service: str, work: Callable[..., Any], item: Any) -> None:
        self.service, self.work, self.item = service, work, item

    def __repr__(self) -> str:
        return "<msmlab task>"


def _perform(task: _Task) -> Any:
    keeper: Any = distributed.get_worker().plugins[task.service]
    return task.work(keeper.state, task.item)
