"""The training process itself: its Accelerator, its memory, and requests to stop."""

import ctypes
import os
import platform
import signal
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from accelerate import Accelerator, DistributedDataParallelKwargs, InitProcessGroupKwargs
from transformers import PreTrainedModel

from ..core.errors import PamlError
from ..core.models import choose_device
from ..core.ranks import TIMEOUT, is_launched, joining
from .job import Job
from .recipe import Recipe

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4  # glibc's malloc.h


def make_accelerator(job: Job, recipe: Recipe) -> Accelerator:
    if job.device and is_launched() and job.device.startswith("cuda:"):
        raise PamlError(
            f"every process would use {job.device}. With --device cuda, each has its own."
        )
    if job.device == "cuda" and is_launched():  # naming a device would put them all on GPU 0
        if not torch.cuda.is_available():
            choose_device(job.device)  # it says why
    elif job.device:
        os.environ["ACCELERATE_TORCH_DEVICE"] = str(choose_device(job.device))
    try:
        with joining():
            accelerator = Accelerator(
                cpu=job.device == "cpu",
                mixed_precision=job.mixed_precision,
                gradient_accumulation_steps=recipe.gradient_accumulation_steps,
                log_with=job.trackers or None,
                project_dir=job.output,
                kwargs_handlers=[
                    DistributedDataParallelKwargs(broadcast_buffers=False),  # the bank sees to that
                    InitProcessGroupKwargs(timeout=TIMEOUT),
                ],
            )
    except ValueError as error:
        raise PamlError(str(error)) from None
    for name in set(job.trackers) - {str(tracker) for tracker in accelerator.log_with}:
        raise PamlError(f"the tracker {name} is not installed. Run: pip install {name}")
    if accelerator.mixed_precision == "fp16" and accelerator.device.type == "cpu":
        raise PamlError("fp16 needs a GPU. On a CPU, use bf16 or no mixed precision.")
    parts = accelerator.num_processes * accelerator.gradient_accumulation_steps
    if recipe.batch_size < parts:
        raise PamlError(
            f"a batch of {recipe.batch_size} photos cannot be shared among {parts} processes and "
            "accumulation passes. Raise --batch-size, which counts them all."
        )
    return accelerator


def enable_gradient_checkpointing(model: PreTrainedModel) -> None:
    with warnings.catch_warnings():  # its new name is not in every version that we allow
        warnings.simplefilter("ignore", FutureWarning)
        model.gradient_checkpointing_enable()


def keep_freed_memory() -> None:
    """glibc hands large tensors back to the system, and each step would fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_MAX, 0)
        libc.mallopt(M_TRIM_THRESHOLD, 2**30)


def all_reduce_max(value: int, accelerator: Accelerator) -> int:
    """Let all processes take the same decision."""
    if accelerator.num_processes == 1:
        return value
    return int(accelerator.gather(torch.tensor([value], device=accelerator.device)).max())


@contextmanager
def noting_signals() -> Iterator[list[int]]:
    """Collect SIGTERM and Ctrl-C in a list, so that the loop can finish its step and save."""
    received = [0]
    previous = {
        number: signal.signal(number, lambda number, _: received.append(number))
        for number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
