"""All that the project knows about torch-xla. Only one process may open a TPU chip: the learner."""

import os
from importlib import metadata
from pathlib import Path
from typing import Any

import torch
from torch.nn import functional

from rnd.util.errors import BadInput

_INSTALL = "pip install 'torch==2.9.*' 'torch-xla[tpu]==2.9.*'"
_ON_CPU = "To train on the CPU instead, add --no-use-tpu --optim-device cpu --run-device cpu"
_PCI_DEVICES = Path("/sys/bus/pci/devices")
# The vendor and device numbers of the TPUs from v2 to 7x.
_TPU_IDS = {("0x1ae0", chip) for chip in ("0x0027", "0x005e", "0x0062", "0x0063", "0x006f", "0x0076")}
_LARGE_BYTES = 1 << 18
_plain_batch_norm = functional.batch_norm


def has_tpu() -> bool:
    """By the runtime's word, or by the chips on the PCI bus. It needs no torch-xla."""
    ids = (
        ((device / "vendor").read_text().strip(), (device / "device").read_text().strip())
        for device in _PCI_DEVICES.glob("*")
    )
    return bool(os.environ.get("TPU_ACCELERATOR_TYPE")) or not _TPU_IDS.isdisjoint(ids)


def check_installed() -> None:
    """Check without importing. torch-xla needs the torch of its own version, and does not declare that."""
    if any(metadata.distributions(name="torch-tpu")):  # that torch would break its import, and so torch's
        raise BadInput(
            "torch-tpu is installed, which needs a newer torch than torch-xla, whose last release is 2.9. "
            f"Give this package a venv of its own, and run there: {_INSTALL}"
        )
    try:
        version = metadata.version("torch-xla")
    except metadata.PackageNotFoundError:
        raise BadInput(f"XLA needs torch-xla, which is not installed. Install it with: {_INSTALL}") from None
    if version.split(".")[:2] != torch.__version__.split(".")[:2]:
        raise BadInput(f"torch-xla {version} does not work with torch {torch.__version__}. Run: {_INSTALL}")


def open_device(sharded: bool) -> tuple[torch.device, str]:
    """The device, and the name of the hardware behind it, such as TPU or 8 x TPU.

    If `sharded`, several chips make one device (SPMD), on which each holds every tensor whole by default.
    """
    chosen_by_user = "PJRT_DEVICE" in os.environ  # torch-xla sets it when the user has not
    try:
        import torch_xla
    except ImportError as error:
        raise BadInput(f"torch-xla fails to import ({error}). Install it again with: {_INSTALL}") from error
    try:
        found = torch_xla.runtime.global_runtime_device_attributes()  # named TPU:0 and so on
        chips, hardware = len(found) if sharded else 1, found[0]["name"].partition(":")[0]
        if chips > 1:
            torch_xla.runtime.use_spmd()  # before the device is first named, or the process crashes later
        device = torch_xla.device()
    except RuntimeError as error:
        raise BadInput(
            f"XLA cannot open its device, which another process may hold: {error}. {_ON_CPU}"
        ) from error
    if hardware != "TPU" and not chosen_by_user:  # torch-xla would only warn
        raise BadInput(
            f"there is no TPU: XLA found only {hardware}. Set PJRT_DEVICE=CPU to use that. {_ON_CPU}"
        )
    functional.batch_norm = _batch_norm
    # A graph returns every tensor that is alive, and autograd's thread lets go of gradients when it gets to.
    torch.autograd.set_multithreading_enabled(False)
    return device, f"{chips} x {hardware}" if chips > 1 else hardware


def _batch_norm(
    input: torch.Tensor,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> torch.Tensor:
    """torch-xla 2.9 cannot differentiate BatchNorm in eval mode, so that case is spelled out."""
    if training or input.device.type != "xla":
        return _plain_batch_norm(input, running_mean, running_var, weight, bias, training, momentum, eps)
    result = (input.transpose(1, -1) - running_mean) * (running_var + eps).rsqrt()
    result = result if weight is None else result * weight
    return (result if bias is None else result + bias).transpose(1, -1).to(input.dtype)


def shard(indices: torch.Tensor) -> torch.Tensor:
    """Split the columns of [L, B] sample indices over the chips, if there are several.

    The compiler then splits whatever is computed from them, and adds up the gradients.
    """
    return _spread(indices, (None, "samples"))


def upload(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """The host would copy a tensor once for each chip. Of a large one, each gets a part to pass on."""
    import torch_xla

    on_device = tensor.to(device)  # under SPMD the transfer waits until the sharding is known
    if tensor.nbytes < _LARGE_BYTES or not torch_xla.runtime.is_spmd():
        return on_device
    chips = torch_xla.runtime.global_runtime_device_count()
    axis = next((axis for axis, size in enumerate(tensor.shape) if size % chips == 0), None)
    parts = _spread(on_device, tuple("samples" if each == axis else None for each in range(tensor.dim())))
    # A tensor is sharded one way only, so the whole must be a new one.
    return _spread(parts.view(-1).view(tensor.shape), (None,) * tensor.dim())


def download(result: torch.Tensor) -> torch.Tensor:
    """Have the graph put a split result together. A plain read would compile a program for that each time."""
    return _spread(result, (None,) * result.dim()).cpu()


def _spread(tensor: torch.Tensor, axes: tuple[str | None, ...]) -> torch.Tensor:
    import torch_xla

    if not torch_xla.runtime.is_spmd():
        return tensor
    from torch_xla.distributed import spmd

    chips = torch_xla.runtime.global_runtime_device_count()
    mesh = spmd.Mesh(list(range(chips)), (chips,), ("samples",))
    return spmd.mark_sharding(tensor, mesh, axes).global_tensor


def seed(number: int) -> None:
    import torch_xla

    torch_xla.manual_seed(number)


def run_pending() -> None:
    """End the graph traced so far, and start it. This does not wait for the device."""
    import torch_xla

    torch_xla.sync()


def counts() -> dict[str, float]:
    """Since the process began. Either growing from update to update makes a TPU slower than a CPU."""
    from torch_xla.debug import metrics

    compiles = metrics.metric_data("CompileTime")
    return {
        "time/xla_compiles": compiles[0] if compiles else 0,
        "time/xla_fallbacks": len(metrics.executed_fallback_ops()),
    }
