"""This process's share of the work, under `accelerate launch` or `torchrun`."""

import atexit
import gc
import logging
import os
import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

from .errors import PamlError, describe
from .files import cache_dir

logger = logging.getLogger(__name__)

# Of the process group. One process can wait hours for another's downloads or cold cache.
TIMEOUT = timedelta(hours=24)
RANKS = ("RANK", "PMI_RANK", "OMPI_COMM_WORLD_RANK", "MV2_COMM_WORLD_RANK")
WORLD_SIZES = ("WORLD_SIZE", "PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE")

Item = TypeVar("Item")


@dataclass(frozen=True)
class Ranks:
    device: str | None = None
    index: int = 0
    count: int = 1

    @classmethod
    def of(cls, state: Any) -> "Ranks":
        """From an `Accelerator` or a `PartialState`."""
        return cls(state.device.type, state.process_index, state.num_processes)

    @classmethod
    def on_this_machine(cls, state: Any) -> "Ranks":
        """For sharing work among the processes that have one cache. All must call this."""
        home = socket.gethostname(), os.path.realpath(cache_dir())
        local = state.local_process_index
        peers = [index for other, index in cls.of(state).gather([(home, local)]) if other == home]
        if len(set(peers)) < len(peers):  # machines with one name, as containers may have
            return cls(state.device.type)
        return cls(state.device.type, peers.index(local), len(peers))

    @property
    def is_main(self) -> bool:
        return self.index == 0

    def share(self, items: Sequence[Item]) -> Sequence[Item]:
        """Shares may differ in length: nothing is repeated to even them out."""
        return items[self.index :: self.count]

    def gather(self, items: list[Item]) -> list[Item]:
        """It returns once every process has called it."""
        if self.count == 1:
            return items
        from accelerate.utils import gather_object

        return gather_object(items)

    @contextmanager
    def stopping_together(self) -> Iterator[None]:
        """Every process must enter this. A refusal in one of them is raised in all."""
        refusals = []
        try:
            yield
        except (PamlError, OSError) as error:
            refusals.append(describe(error))
        for refusal in self.gather(refusals):
            raise PamlError(refusal)


def is_launched() -> bool:
    return any(int(os.environ.get(name, "1")) != 1 for name in WORLD_SIZES)


def is_main_process() -> bool:
    """As the launcher tells it, so also before the processes have joined."""
    return not is_launched() or all(os.environ.get(name, "0") == "0" for name in RANKS)


@contextmanager
def joining() -> Iterator[None]:
    """Join the other processes inside this, so that gloo's threads end before Python does.

    They run for as long as anything refers to the group, also once it is destroyed. One that frees
    a tensor while Python shuts down aborts the process, after all its work is done.
    """
    if not is_launched():
        yield
        return
    import torch.distributed.nn  # imported later, it would keep the group in its default arguments

    yield
    if torch.distributed.is_initialized() and torch.distributed.get_backend() == "gloo":
        atexit.register(_leave, [torch.distributed.group.WORLD])


def _leave(held: list[Any]) -> None:
    import torch

    gc.collect()  # a model that was prepared for the group refers to it
    if torch.distributed.is_initialized():  # after a refusal
        torch.distributed.destroy_process_group()
    held.clear()  # the last reference waits for the threads, and only Python's frees the GIL for it


@contextmanager
def launched_ranks(device: str | None) -> Iterator[Ranks]:
    """Join the other processes, if there are any. Each takes a GPU of its own."""
    if not is_launched():
        yield Ranks(device)
        return
    import torch  # late, since one process needs neither of these
    from accelerate import PartialState

    with joining():
        state = PartialState(cpu=device == "cpu" or not torch.cuda.is_available(), timeout=TIMEOUT)
    own_device = device or state.device.type
    if own_device == state.device.type == "cuda":
        own_device = str(state.device)
    elif own_device.startswith("cuda:"):
        logger.warning("every process uses %s. With --device cuda, each has its own GPU.", device)
    yield Ranks(own_device, state.process_index, state.num_processes)
    state.destroy_process_group()
