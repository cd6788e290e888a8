"""What this machine can do with nothing around it: multiply matrices, and emulate."""

import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np

from rnd.environments.atari_env import AtariEnv
from rnd.environments.contract import EnvSettings
from rnd.util.config.schema import Config
from rnd.util.machine import available_cores

# At the paper's size with plain convolutions: acting 18, four passes of 48, scoring 29, the predictor 43.
FLOP_PER_STEP = 280e6
_SECONDS = 5


def matrix_rate() -> float:
    """Float32 FLOP/s on all cores, in the best of several large products."""
    import torch

    torch.set_num_threads(available_cores())
    matrix, seconds = torch.randn(3000, 3000), []
    for _ in range(8):
        began = time.perf_counter()
        torch.mm(matrix, matrix)
        seconds.append(time.perf_counter() - began)
    return 2 * len(matrix) ** 3 / min(seconds)


def emulation_rate() -> float:
    """Steps/s of Montezuma under random play on all cores, with no screen ever read."""
    cores = available_cores()
    with ProcessPoolExecutor(cores, multiprocessing.get_context("spawn")) as pool:
        return sum(pool.map(_emulate, range(cores)))


def _emulate(seed: int) -> float:
    ale = AtariEnv("montezuma_revenge", Config().section(EnvSettings)).ale
    frames = Config().frame_skip
    actions, random = ale.getMinimalActionSet(), np.random.default_rng(seed)
    steps, began = 0, time.perf_counter()
    while time.perf_counter() - began < _SECONDS:
        steps, action = steps + 1, actions[random.integers(len(actions))]
        for _ in range(frames):
            ale.act(action)
        if ale.game_over():
            ale.reset_game()
    return steps / (time.perf_counter() - began)
