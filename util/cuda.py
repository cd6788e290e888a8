"""Why a machine's GPU cannot be used, and which build of torch would do."""

import os
import re
import shutil

import torch


def unusable_gpu() -> str | None:
    """The cause and the remedy, if there is a GPU that torch cannot use."""
    if torch.cuda.is_available() or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return None
    install = "install a build of torch for {}, from pytorch.org/get-started"
    if not torch.cuda.device_count():  # it asks the driver, without starting CUDA
        if not shutil.which("nvidia-smi"):
            return None
        remedy = "check nvidia-smi and CUDA_VISIBLE_DEVICES" if torch.version.cuda else install.format("CUDA")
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
        f"Update the driver, or {install.format(fitting)}"
    )
