"""The replay buffer of self-imitation: the trajectories that led to rewards.

Each environment writes its steps into chunks of one pool. Its last few chunks wait for a positive reward.
When one comes, they become a trajectory, and stay. The episode's later rewards add to their returns.

A trajectory is labeled with the score that its episode had reached. When the pool is full, the commonest
score loses its slowest. So a rare, better find is never pushed out, and trajectories get shorter. Unless the
buffer is `ranked`, the oldest goes: where episodes begin anywhere, neither scores nor times compare.
"""

import zlib
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from rnd.rollout import Rollout, gather, stack_indices

CHUNK_STEPS = 32
TRAJECTORY_CHUNKS = 10  # the longest trajectory
KEPT_CHUNKS = 320  # in all trajectories together
MOST_SCORES = 16  # with more, as where a reward falls with time, the lowest go first
_PRIORITY_FLOOR, _PRIORITY_EXPONENT = 0.02, 0.6
_SCORE_PRIOR_STEPS = 1000  # keeps a score with one short trajectory from taking its whole share of the draws
_NONE = -1
Array = tuple[tuple[int, ...], str]  # a shape and a dtype
_INDEX: Array = ((), "int64")


def layout(
    shapes: Mapping[str, tuple[int, ...]], stack: int, envs: int, action: Array = _INDEX
) -> dict[str, Array]:
    """Each of the buffer's arrays. `action` describes one action."""
    chunks, dtypes = KEPT_CHUNKS + envs * TRAJECTORY_CHUNKS, {"image": "uint8", "vector": "float32"}
    steps = (chunks, CHUNK_STEPS)
    return {
        # Of each step. The stack of step i is frames i to i + stack - 1 of its chunk.
        **{name: ((chunks, stack - 1 + CHUNK_STEPS, *shape), dtypes[name]) for name, shape in shapes.items()},
        "actions": ((*steps, *action[0]), action[1]),
        "returns": (steps, "float32"),
        "values": (steps, "float32"),  # V_ext, when the step was played or last drawn
        # Of each chunk.
        "length": ((chunks,), "int64"),  # 0 when it is free
        "first_age": ((chunks,), "int64"),
        "env": ((chunks,), "int64"),  # while its episode runs, else _NONE
        "trajectory": ((chunks,), "int64"),  # a running number, or _NONE while it waits
        "score": ((chunks,), "float64"),
        "arrival": ((chunks,), "int64"),  # the episode's step of the trajectory's last reward, or _NONE
        # Of each environment.
        "open": ((envs,), "int64"),  # the chunk that it writes, or _NONE
        "running_score": ((envs,), "float64"),
    }


class TrajectoryBuffer:
    """It lives on the host. A step's index is its chunk times CHUNK_STEPS, plus its place in the chunk."""

    def __init__(
        self,
        shapes: Mapping[str, tuple[int, ...]],
        stack: int,
        envs: int,
        discount: float,
        action: Array = _INDEX,
        ranked: bool = True,
    ) -> None:
        self._ranked = ranked
        self._stack, self._discount = stack, discount
        self.arrays = {name: np.zeros(*entry) for name, entry in layout(shapes, stack, envs, action).items()}
        for name in ("env", "trajectory", "open"):
            self.arrays[name][:] = _NONE
        self.frames = {name: torch.from_numpy(self.arrays[name]) for name in shapes}
        self._is_fresh = np.zeros(len(self.arrays["length"]), bool)

    def add(self, rollout: Rollout, rewards: Tensor) -> None:
        """Take in a rollout, whose `rewards`, [T, N], are those to learn from."""
        arrays, ages, ends = self.arrays, rollout.ages.numpy(), rollout.ends.numpy()
        frames = {name: part.numpy() for name, part in rollout.frames.items()}
        for step in range(len(ends)):
            for env in np.flatnonzero(
                ages[step] == 0
            ).tolist():  # also after a resume that restarted the episodes
                self._end_episode(env)
                arrays["running_score"][env] = 0
            for env in np.flatnonzero(arrays["open"] == _NONE).tolist():
                self._open_chunk(env, rollout, step)
            chunks = arrays["open"]
            places = arrays["length"][chunks]
            for name, part in frames.items():
                arrays[name][chunks, self._stack - 1 + places] = part[self._stack - 1 + step]
            arrays["actions"][chunks, places] = rollout.actions[step].numpy()
            arrays["values"][chunks, places] = rollout.values[step, :, 0].numpy()
            arrays["length"][chunks] += 1
            self._credit(rewards[step].numpy(), rollout.rewards[step].numpy(), ages[step])
            for env in np.flatnonzero(arrays["length"][chunks] == CHUNK_STEPS).tolist():
                self._close_chunk(env)
            for env in np.flatnonzero(ends[step]).tolist():
                self._end_episode(env)

    def priorities(self, returns: np.ndarray) -> np.ndarray:
        """Of every step, flat, given `returns` in the values' unit. It is 0 unless the return is positive.

        Each score gets about the same share. Within it, a step counts by how far its return is above V.
        """
        arrays = self.arrays
        usable = (arrays["trajectory"] != _NONE)[:, None] & (returns > 0)
        _, groups = np.unique(arrays["score"], return_inverse=True)
        sizes = np.bincount(groups, usable.sum(axis=1))[groups, None]
        advantages = (returns - arrays["values"]).clip(0, 1).astype(np.float64)
        return (
            usable * (advantages + _PRIORITY_FLOOR) ** _PRIORITY_EXPONENT / (sizes + _SCORE_PRIOR_STEPS)
        ).ravel()

    def stacks(self) -> Tensor:
        """[steps, stack]: where each step's frames lie, once their first two axes are flattened."""
        steps = torch.arange(self.arrays["returns"].size).unsqueeze(1)
        return steps + steps // CHUNK_STEPS * (self._stack - 1) + torch.arange(self._stack)

    def take_fresh(self) -> np.ndarray:
        """The chunks that joined a trajectory since the last call. No other drawable frame has changed."""
        fresh, self._is_fresh[:] = np.flatnonzero(self._is_fresh), False
        return fresh

    def describe(self) -> dict[str, float]:
        kept = self.arrays["trajectory"] != _NONE
        best = {"imitation/best_score": float(self.arrays["score"][kept].max()) if kept.any() else 0.0}
        return {"imitation/steps": int(self.arrays["length"][kept].sum())} | (best if self._ranked else {})

    def state_dict(self) -> dict[str, Tensor]:
        """Compressed, since the frames of a chunk are nearly all alike."""
        packed = {name: bytearray(zlib.compress(array.data, 1)) for name, array in self.arrays.items()}
        return {name: torch.frombuffer(content, dtype=torch.uint8) for name, content in packed.items()}

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        """Under another number of environments, the trajectories are kept, but no running episode."""
        saved = {
            name: np.frombuffer(zlib.decompress(state[name].numpy().data), array.dtype).reshape(
                -1, *array.shape[1:]
            )
            for name, array in self.arrays.items()
        }
        kept = np.flatnonzero(saved["trajectory"] != _NONE)
        same = len(saved["open"]) == len(self.arrays["open"])
        for name, array in self.arrays.items():
            if same:
                array[:] = saved[name]
            elif name not in ("env", "open", "running_score"):
                array[: len(kept)] = saved[name][kept]
        self._is_fresh[:] = self.arrays["trajectory"] != _NONE

    def _open_chunk(self, env: int, rollout: Rollout, step: int) -> None:
        arrays = self.arrays
        if len(waiting := self._waiting(env)) == TRAJECTORY_CHUNKS:
            self._free(waiting[arrays["first_age"][waiting].argmin()])
        chunk = arrays["open"][env] = (arrays["length"] + (arrays["env"] != _NONE)).argmin()
        arrays["env"][chunk], arrays["first_age"][chunk] = env, rollout.ages[step, env]
        arrays["returns"][chunk], arrays["arrival"][chunk] = 0, _NONE
        indices = stack_indices(rollout.ages[step : step + 1], self._stack, step)[0, env]
        for name, stack in gather(rollout.frames, indices).items():
            arrays[name][chunk, : self._stack] = stack.numpy()

    def _credit(self, rewards: np.ndarray, raw_rewards: np.ndarray, ages: np.ndarray) -> None:
        """Add a step's rewards, [N], to the returns of all earlier steps of their episodes."""
        if not raw_rewards.any():
            return
        arrays, paid = self.arrays, raw_rewards > 0
        arrays["running_score"] += raw_rewards
        labels = (arrays["running_score"][paid], ages[paid]) if self._ranked else (0, 0)
        arrays["score"][arrays["open"][paid]], arrays["arrival"][arrays["open"][paid]] = labels
        chunks = np.flatnonzero((arrays["env"] != _NONE) & (rewards[arrays["env"]] != 0))
        envs, places = arrays["env"][chunks], np.arange(CHUNK_STEPS)
        delays = (ages[envs] - arrays["first_age"][chunks])[:, None] - places
        written = places < arrays["length"][chunks, None]
        arrays["returns"][chunks] += written * rewards[envs, None] * self._discount ** delays.clip(0)

    def _close_chunk(self, env: int) -> None:
        arrays = self.arrays
        last, arrays["open"][env] = arrays["open"][env], _NONE
        if last == _NONE or arrays["arrival"][last] == _NONE:
            return
        trajectory = self._waiting(env)
        arrays["trajectory"][trajectory], self._is_fresh[trajectory] = arrays["trajectory"].max() + 1, True
        for label in ("score", "arrival"):
            arrays[label][trajectory] = arrays[label][last]
        while len(kept := np.flatnonzero(arrays["trajectory"] != _NONE)) > KEPT_CHUNKS:
            numbers, firsts = np.unique(arrays["trajectory"][kept], return_index=True)
            scores, arrivals = arrays["score"][kept[firsts]], arrays["arrival"][kept[firsts]]
            _, groups, counts = np.unique(scores, return_inverse=True, return_counts=True)
            # The commonest score, and of those the lowest. Its slowest trajectory, and of those the oldest.
            commonness = counts[groups] * (len(counts) <= MOST_SCORES)
            worst = np.lexsort((numbers, -arrivals, scores, -commonness))[0]
            self._free(np.flatnonzero(arrays["trajectory"] == numbers[worst]))

    def _end_episode(self, env: int) -> None:
        self._close_chunk(env)
        self._free(self._waiting(env))
        self.arrays["env"][self.arrays["env"] == env] = _NONE

    def _waiting(self, env: int) -> np.ndarray:
        return np.flatnonzero((self.arrays["env"] == env) & (self.arrays["trajectory"] == _NONE))

    def _free(self, chunks: np.ndarray) -> None:
        self.arrays["length"][chunks] = 0
        self.arrays["env"][chunks] = self.arrays["trajectory"][chunks] = _NONE
