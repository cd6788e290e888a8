"""Why a machine's GPU cannot be used, and which build of torch would do."""

import os
import re
import shutil

import torch

_INSTALL = "install a build of torch for {}, from pytorch.org/get-started"


def unusable_gpu(index: int = 0) -> str | None:
    """The cause and the remedy, if there is a GPU that torch cannot use."""
    if torch.cuda.is_available():
        return _missing_kernels(index) if index < torch.cuda.device_count() else None
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return None
    if not torch.cuda.device_count():  # it asks the driver, without starting CUDA
        if not shutil.which("nvidia-smi"):
            return None
        remedy = (
            "check nvidia-smi and CUDA_VISIBLE_DEVICES" if torch.version.cuda else _INSTALL.format("CUDA")
        )
        return f"there is an NVIDIA driver, but torch {torch.__version__} finds no GPU: {remedy}"
    cause, fitting = (
        "the driver is probably too old",
        "the CUDA version that nvidia-smi shows, or an older one",
    )
    try:
        torch.cuda.init()
    except (RuntimeError, AssertionError) as error:
        if found := re.search(r"too old \(found version (\d+)\)", str(error)):
            version = f"{int(found[1]) // 1000}.{int(found[1]) % 1000 // 10}"
            cause, fitting = (
                f"the driver is too old, and goes up to CUDA {version}",
                f"CUDA {version} or older",
            )
        else:
            cause += f" ({str(error).partition('. ')[0]})"
    return (
        f"torch {torch.__version__}, built for CUDA {torch.version.cuda}, cannot use the GPU: {cause}. "
        f"Update the driver, or {_INSTALL.format(fitting)}"
    )


def _missing_kernels(index: int) -> str | None:
    """A binary (sm) runs on later GPUs of its generation, and PTX (compute) on all later ones."""
    built = [match for arch in torch.cuda.get_arch_list() if (match := re.match(r"(sm|compute)_(\d+)", arch))]
    if not built:  # as under ROCm
        return None
    major, minor = torch.cuda.get_device_capability(index)
    older = [match for match in built if int(match[2]) <= 10 * major + minor]
    if any(match[1] == "compute" or int(match[2]) // 10 == major for match in older):
        return None
    return (
        f"torch {torch.__version__} has no kernels for the {torch.cuda.get_device_name(index)}, of compute "
        f"capability {major}.{minor}: {_INSTALL.format('a newer CUDA' if older else 'CUDA 12.6')}"
    )
