"""`rnd doctor`: what is installed, what the machine has, and whether a tiny run trains.

Heavy packages are imported late or elsewhere, since any of them may be what is broken.
"""

import platform
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from rnd.training.settings import DEFAULT_PRESET, Request
from rnd.util.console import format_bytes, say
from rnd.util.errors import BadInput, RunFailed
from rnd.util.machine import available_bytes, available_cores
from rnd.util.signals import unwinding_on_signals
from rnd.version import __version__

_PACKAGES = ("torch", "torch-xla", "ale-py", "gymnasium", "numpy")
_TRIAL = (
    "--num-workers=2 --rollout-steps=4 --batch-size=8 --num-init-steps=4 --num-epochs=1 --env-processes=1 "
    "--hidden-size=16 --bonus-size=16"
)
_TRIAL_SECONDS = 300


class Finding(NamedTuple):
    text: str
    remedy: str = ""  # only a problem has one


def examine() -> None:
    """Print the findings. Raises RunFailed when training cannot run."""
    checks = {"Versions": _versions, "Devices": _devices, "Memory": _memory, "Names": _names, "Video": _video}
    for title, check in checks.items():
        say(title)
        try:
            for finding in check():
                _show(finding)
        except BadInput as error:  # its message holds the remedy
            say(f"  problem: {error}")
        except Exception as error:
            _show(Finding(f"{type(error).__name__}: {error}", "install the package that it names again"))
    say("Training")
    _try_training()
    say("  one update of Montezuma's Revenge ran")


def _show(finding: Finding) -> None:
    say(f"  problem: {finding.text}\n  remedy:  {finding.remedy}" if finding.remedy else f"  {finding.text}")


def _installed() -> dict[str, metadata.Distribution]:
    found = reversed(list(metadata.distributions()))  # the first on the path counts
    return {re.sub(r"[_.]", "-", package.name).lower(): package for package in found if package.name}


def _versions() -> Iterator[Finding]:
    installed = _installed()
    yield Finding(f"rnd-ppo {__version__}, Python {platform.python_version()}, {platform.system()}")
    opencv = sorted(name for name in installed if re.fullmatch(r"opencv-.*python.*", name))
    yield Finding(", ".join(f"{n} {installed[n].version}" for n in (*_PACKAGES, *opencv) if n in installed))
    if len(opencv) > 1:
        remedy = (
            f"if cv2 fails to import: pip uninstall {' '.join(opencv)}; pip install opencv-python-headless"
        )
        yield Finding(f"{' and '.join(opencv)} write over each other's files", remedy)


def _devices() -> Iterator[Finding]:
    import torch

    from rnd.util import xla
    from rnd.util.cuda import unusable_gpu

    yield Finding(f"cpu: {torch.backends.cpu.get_cpu_capability()}, cores {available_cores()}")
    for index in range(torch.cuda.device_count() if torch.cuda.is_available() else 0):
        gpu = torch.cuda.get_device_properties(index)
        yield Finding(f"cuda:{index}: {gpu.name}, {format_bytes(gpu.total_memory)}")
    if problem := unusable_gpu():
        yield Finding(f"problem: a GPU was passed over: {problem}")
    if "torch-xla" in _installed():
        xla.check_installed()
        yield Finding(
            "xla: installed. It is not opened here, as only one process may hold a TPU; use --use-tpu"
        )
    elif not torch.cuda.is_available():
        yield Finding("no accelerator: train with --preset montezuma-fast")


def _memory() -> Iterator[Finding]:
    from rnd.environments.probe import probe_environment
    from rnd.training.supervisor import estimate_ram
    from rnd.util.placement import place
    from rnd.util.ranks import Rank

    config, available = Request.read(DEFAULT_PRESET).on_preset(), available_bytes()
    config = config.replace(optim_device="cpu", run_device="cpu")  # the estimate is of the host's memory
    spec, worker_bytes = probe_environment(config)
    needed = estimate_ram(config, spec, place(config, sees_images=True, rank=Rank()), worker_bytes)
    text = f"{format_bytes(available)} available; the default preset needs about {format_bytes(needed)}"
    yield Finding(text, "use --preset montezuma-fast, or lower NumWorkers" if needed > available else "")
    if Path("/dev/shm").is_dir() and (free := shutil.disk_usage("/dev/shm").free) < 300e6:
        text = f"/dev/shm has {format_bytes(free)} free, so rollouts will lie in the temporary folder"
        yield Finding(text, "enlarge it (in Docker: --shm-size=1g)")


def _names() -> Iterator[Finding]:
    """What would take the place of this package in a user's `import rnd`."""
    clashes = []
    for name, distribution in _installed().items():
        tops = {file.parts[0] for file in distribution.files or ()}
        if name != "rnd-ppo" and tops & {"rnd", "rnd.py"}:
            remedy = f"pip uninstall {name}, then install rnd-ppo again; or give rnd-ppo a venv of its own"
            clashes.append(Finding(f"the package {name} also installs rnd", remedy))
    for folder in {Path(entry).resolve() for entry in [".", *sys.path]}:
        for path in filter(Path.exists, (folder / "rnd.py", folder / "rnd" / "__init__.py")):
            if not (path.parent / "launcher.py").exists():
                clashes.append(Finding(f"{path} hides this package from `import rnd`", "rename it"))
    yield from clashes or [Finding("nothing else is named rnd")]


def _video() -> Iterator[Finding]:
    from rnd.util.video import find_ffmpeg

    yield Finding(find_ffmpeg())


def _try_training() -> None:
    with unwinding_on_signals(), tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-P", "-m", "rnd", "train", f"--run-dir={folder}", *_TRIAL.split()]
        try:
            result = subprocess.run(command, capture_output=True, errors="replace", timeout=_TRIAL_SECONDS)
        except subprocess.TimeoutExpired:
            raise RunFailed(f"a tiny run did not end within {_TRIAL_SECONDS} s") from None
    if result.returncode:
        cause = result.stderr.strip()[-2000:] or f"it ended with status {result.returncode}"
        raise RunFailed(
            f"training cannot run. Mend the problems above, or install again in a new venv.\n{cause}"
        )
