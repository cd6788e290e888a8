"""What an update asks of a GPU, counted on torch's `meta` device, which has shapes and no values."""

import tempfile
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from benchmarks import harness
from rnd.training.runs.run import Run
from rnd.training.settings import Request
from rnd.training.supervisor import train
from rnd.util import placement
from rnd.util.config.layers import entries_of
from rnd.util.devices import Device
from rnd.util.signals import StopFlag

aten = torch.ops.aten
_TAKE_HOST_TENSORS = (aten.copy_.default, aten.index.Tensor, aten.index_put_.default)
_RUNS: dict[str, harness.Settings] = {
    "paper": {},
    "montezuma-fast": {},
    "montezuma-restores": {"search_steps": 24_576, "num_epochs": 20},
}


class AsOnAGpu(TorchDispatchMode):
    """Refuses mixed devices as CUDA does, and counts. Read-backs all give zeros."""

    def __init__(self) -> None:
        super().__init__()
        self.counts: Counter[str] = Counter()

    def __torch_dispatch__(self, operation: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        options = options or {}
        tensors = [each for each in tree_leaves((arguments, options)) if isinstance(each, Tensor)]
        target = options.get("device")
        if not any(each.is_meta for each in tensors):
            if operation is aten._to_copy.default and target == torch.device("meta"):
                self.counts.update(uploads=1, uploaded_bytes=tensors[0].nbytes)
                self.counts["blocking_uploads"] += not options.get("non_blocking")
            elif target != torch.device("meta"):
                self.counts["host_operations"] += 1
            return operation(*arguments, **options)
        if operation is aten._local_scalar_dense.default:
            return self._read(tensors[0]).item()
        if operation is aten._to_copy.default and target == torch.device("cpu"):
            return self._read(tensors[0]).to(options.get("dtype") or tensors[0].dtype)
        if operation is aten.copy_.default and tensors[0].is_cpu:
            return tensors[0].copy_(self._read(tensors[1]))
        if operation is aten.copy_.default and tensors[1].is_cpu and any(arguments[2:]):  # non_blocking
            self.counts.update(uploads=1, uploaded_bytes=tensors[1].nbytes)
            return operation(*arguments, **options)
        on_host = any(each.is_cpu and each.dim() for each in tensors)
        if on_host and not (operation in _TAKE_HOST_TENSORS and tensors[0].is_meta):
            raise RuntimeError(f"{operation} mixes devices")
        self.counts.update(operations=int(not operation.is_view), blocking_uploads=int(on_host))
        if operation is aten._fused_adam_.tensor_lr:  # it works in place, and `meta` lacks it
            return None
        return operation(*arguments, **options)

    def _read(self, tensor: Tensor) -> Tensor:
        self.counts["read_backs"] += 1
        return torch.zeros(tensor.shape, dtype=tensor.dtype)


@contextmanager
def meta_for_cuda() -> Iterator[None]:
    set_up = Device.__init__

    def set_up_meta(device: Device, name: str, *arguments: Any, **options: Any) -> None:
        set_up(device, "cpu", *arguments, **options)
        if name != "cpu":
            device.torch, device.is_cpu = torch.device("meta"), False

    with (
        patch.object(Device, "__init__", set_up_meta),
        patch.object(Tensor, "pin_memory", lambda tensor: tensor),
        patch.object(placement, "find_device", lambda device, *_: "cpu" if device == "cpu" else "cuda:0"),
        patch.object(torch.cuda, "device_count", lambda: 1),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", ".*copying from a non-meta parameter")
        yield


def _last_update(preset: str, settings: harness.Settings) -> Counter[str]:
    """It is the learner's work alone, since the CPU acts."""
    totals, record = [], Run.record

    def count(*arguments: Any, **options: Any) -> None:
        totals.append(+mode.counts)
        record(*arguments, **options)

    settings = {"num_epochs": 2, "num_init_steps": 0, "in_process": True} | settings
    with tempfile.TemporaryDirectory() as folder, meta_for_cuda(), patch.object(Run, "record", count):
        settings |= {"optim_device": "cuda", "run_device": "cpu", "run_dir": folder}
        with AsOnAGpu() as mode:
            train(Request.read(preset, entries_of(settings, "a benchmark")), StopFlag())
    return totals[-1] - totals[-2]


def main() -> None:
    rows = {preset: _last_update(preset, settings) for preset, settings in _RUNS.items()}
    print("| Preset | Operations | Uploads | MB | Waits |\n" + "|---" * 5 + "|")
    for preset, counts in rows.items():
        sent = f"{counts['uploads']} | {counts['uploaded_bytes'] / 1e6:.1f}"
        waits = counts["read_backs"] + counts["blocking_uploads"]
        print(f"| `{preset}` | {counts['operations']:,} | {sent} | {waits} |")


if __name__ == "__main__":
    main()
