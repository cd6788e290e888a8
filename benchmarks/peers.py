"""Other trainers' PPO on Montezuma's Revenge, unmodified. Each takes four epochs of four minibatches."""

import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks import harness

ROLLOUT_STEPS = 128
_COMMON = ["torch==2.13.0", "numpy<2", "envpool==0.8.4", "tensorboard", "setuptools<80"]
_OF_RLEXPLORE = ["pynvml==11.5.0", "termcolor", "pandas", "matplotlib", "scipy"]
# For each venv: its packages, and those whose own requirements are too old, or bring a CUDA build of torch.
_VENVS = {
    ".venv-cleanrl": (["gym==0.23.1"], ["cleanrl==1.2.0"]),
    ".venv-peers": (
        ["gym==0.26.2", "shimmy<2", "sample-factory==2.1.1", "opencv-python<4.12", *_OF_RLEXPLORE],
        ["rllte-core==1.0.1"],
    ),
}


class Peer(NamedTuple):
    arguments: list[str]  # of `python -m`
    venv: str | None = ".venv-peers"  # None for ours
    mark: str = "learned"  # what it prints once in each update


def cleanrl(envs: int, updates: int) -> Peer:
    """With RND. Its defaults are the paper's size."""
    flags = [f"--num-envs={envs}", f"--total-timesteps={updates * envs * ROLLOUT_STEPS}", "--cuda=false"]
    return Peer(
        ["cleanrl.ppo_rnd_envpool", *flags, "--num-iterations-obs-norm-init=0"], ".venv-cleanrl", "SPS:"
    )


def rlexplore(envs: int, updates: int) -> Peer:
    return Peer(["benchmarks.rlexplore", str(envs), str(updates)])


def sample_factory(envs: int, updates: int, *flags: str) -> Peer:
    return Peer(["benchmarks.sample_factory_appo", str(envs), str(updates), *flags])


def stable_baselines(algorithm: str, lines: int, *flags: str) -> Peer:
    return Peer(["benchmarks.stable_baselines", algorithm, str(lines), *flags], venv=None)


def _installed(name: str) -> Path:
    """The Python of that venv. These versions need 3.11."""
    venv, (packages, bare) = harness.ROOT / name, _VENVS[name]
    python = venv / "bin" / "python"
    if not (done := venv / ".installed-peers").exists():
        subprocess.run([sys.executable, "-m", "venv", venv], check=True)
        pip = [str(python), "-m", "pip", "install", "--quiet"]
        subprocess.run([*pip, *_COMMON, *packages], check=True)
        subprocess.run([*pip, "--no-deps", "--ignore-requires-python", *bare], check=True)
        done.touch()
    return python


def measure(peer: Peer, folder: Path, steps_per_mark: int) -> harness.Measurement:
    folder.mkdir(parents=True)
    python, output = _installed(peer.venv) if peer.venv else sys.executable, harness.output_path(folder)
    with output.open("w") as file:
        began = time.monotonic()
        process = psutil.Popen(
            [python, "-u", "-m", *peer.arguments],
            cwd=folder,
            env=os.environ | harness.VARIABLES,
            stdout=file,
            stderr=subprocess.STDOUT,
        )
    return harness.measure(
        process, output, began, steps_per_mark, lambda: output.read_text().count(peer.mark)
    )
