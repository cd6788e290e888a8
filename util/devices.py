"""A device as the process that computes on it sees it: the CPU, a GPU, or a TPU through XLA."""

import os
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch

from rnd.util import xla
from rnd.util.config.schema import Config
from rnd.util.errors import RunFailed
from rnd.util.machine import keep_freed_memory
from rnd.util.signals import keeping_handlers

# Only torch's own allocator has an exception for it. The driver, cuBLAS and XLA each have their words.
_OUT_OF_MEMORY = re.compile("out of memory|RESOURCE_EXHAUSTED|ALLOC_FAILED|Attempting to (allocate|reserve)")


class Device:
    """`name` is cpu, cuda:<n> or xla. Making one sets the process up for it, if the process is `ours`."""

    def __init__(
        self, name: str, config: Config, threads: int, sees_images: bool = False, ours: bool = True
    ) -> None:
        self.is_ours = ours
        if ours:
            keep_freed_memory()
            np.finfo(np.float32), np.finfo(np.float64)  # numpy 1 warns if first asked after the next line
            torch.set_flush_denormal(True)  # Adam's moments of dead units decay into slow denormals
            torch.set_num_threads(threads)
        self.is_cpu, self.is_xla = name == "cpu", name == "xla"
        self.threads, self._buffers = threads, dict[str, torch.Tensor]()
        if self.is_xla:
            with keeping_handlers():  # libtpu installs one of its own, which ends the process
                self.torch, hardware = xla.open_device(config.shard_learner)
            self.description = f"xla ({hardware})"
        elif self.is_cpu:
            self.torch, self.description = torch.device(name), name
            if ours and not torch.cuda.is_initialized():
                with warnings.catch_warnings(action="ignore"):  # torch 2.9 alone deprecates its setter
                    _choose_matrix_library(sees_images)
        else:
            self.torch, self.description = torch.device(name), f"{name} ({torch.cuda.get_device_name(name)})"
            _set_up_cuda(name, config.deterministic)

    def upload(self, tensor: torch.Tensor) -> torch.Tensor:
        """Copy a host tensor to the device in its own dtype, without waiting for its earlier work."""
        if self.is_cpu or not tensor.is_cpu:
            return tensor
        if self.is_xla:
            return xla.upload(tensor, self.torch)
        # torch keeps pinned memory for reuse, and hands it out again only once its copy has ended.
        return tensor.contiguous().pin_memory().to(self.torch, non_blocking=True)

    def refill(self, name: str, tensor: torch.Tensor) -> torch.Tensor:
        """As `upload`, but on a GPU over the last tensor of that name, as a CUDA graph would need."""
        if self.is_cpu or self.is_xla:
            return self.upload(tensor)
        buffer = self._buffers.get(name)
        if buffer is None or (buffer.shape, buffer.dtype) != (tensor.shape, tensor.dtype):
            buffer = self._buffers[name] = torch.empty(tensor.shape, dtype=tensor.dtype, device=self.torch)
        return buffer.copy_(tensor.contiguous().pin_memory() if tensor.is_cpu else tensor, non_blocking=True)

    def shard(self, indices: torch.Tensor) -> torch.Tensor:
        return xla.shard(indices) if self.is_xla else indices

    def download(self, result: torch.Tensor) -> torch.Tensor:
        return xla.download(result) if self.is_xla else result.cpu()

    def seed(self, seed: int) -> None:
        """Seed torch's global generators, on the host and on the device."""
        torch.manual_seed(seed)
        if self.is_xla:
            xla.seed(seed)

    def run_pending(self) -> None:
        """XLA only records operations until this call. The other devices have started them already."""
        if self.is_xla:
            xla.run_pending()

    def metrics(self) -> dict[str, float]:
        return xla.counts() if self.is_xla else {}


def _choose_matrix_library(sees_images: bool) -> None:
    """On AMD's CPUs with AVX-512, oneDNN multiplies the wide layers of images twice as fast as MKL.

    Small layers are slower with it. torch selects it by allowing a lower precision, which it does not use on
    those CPUs today. Where a product does round, that is undone.
    """
    if sees_images and "AuthenticAMD" in Path("/proc/cpuinfo").read_text():
        torch.set_float32_matmul_precision("medium")
        fine = torch.full((256, 256), 1 + 2**-20)
        if torch.equal(fine @ torch.eye(256), fine):
            return
    torch.set_float32_matmul_precision("highest")


def _set_up_cuda(name: str, deterministic: bool) -> None:
    torch.cuda.set_device(name)
    torch.set_float32_matmul_precision("high")  # TF32, which convolutions use by default
    torch.backends.cudnn.benchmark = not deterministic
    if deterministic:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.use_deterministic_algorithms(True)


@contextmanager
def explaining_out_of_memory(remedy: str) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, ValueError) as error:  # XLA's compiler raises the second
        if _OUT_OF_MEMORY.search(str(error)):
            raise RunFailed(f"the device ran out of memory. {remedy}. ({str(error)[:300]})") from error
        raise
