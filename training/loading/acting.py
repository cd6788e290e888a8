"""A loaded network that acts for one agent in the user's own process, with the actor that `rnd eval` uses."""

import copy
import warnings
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import torch

from rnd.bonus import Bonus
from rnd.bonus.intrinsic import score_episode
from rnd.environments.codec import Codec
from rnd.environments.frames import copy_frame, join_frames
from rnd.environments.observations import as_array, first_array
from rnd.networks.trunk import Trunk
from rnd.q_targets import unrescale
from rnd.training.networks import PolicyKind
from rnd.util.config.schema import Config
from rnd.util.devices import Device
from rnd.util.errors import as_value_error
from rnd.util.seeds import derive_seed
from rnd.util.shared import SharedArrays
from rnd.weights import flatten, weights_of


class Values(NamedTuple):
    """Expected discounted returns, in the units of the clipped or scaled rewards that were learned from."""

    extrinsic: Any  # a float, or [N] for a batch
    intrinsic: Any


class ActingPolicy:
    """It plays on the CPU, and keeps its own frame stack and hidden state.

    Attributes:
        network: the actor-critic or Q-network, with its `encoder`.
        bonus: the bonus, or None.
    """

    def __init__(
        self, kind: PolicyKind, config: Config, codec: Codec, network: Trunk, bonus: Bonus | None
    ) -> None:
        # A rollout of two steps: the first holds the last action and reward, and the actor plays the second.
        self._config = config = config.replace(rollout_steps=2, compile_actor=False)
        self.codec, self.network, self.bonus = codec, network, bonus
        self._kind = kind
        self._play_in(envs=1)
        self.tell(None, None)
        self._needs_rewards = network.has_extra_inputs
        self.reset(derive_seed(config.seed, "loaded policy"))

    def _play_in(self, envs: int) -> None:
        config, network = self._config.replace(num_workers=envs), self.network
        self._slot = SharedArrays(
            self._kind.slot_layout(config, self.codec.spec, network.hidden_state_size, envs)
        )
        device = Device("cpu", config, threads=1, ours=False)
        self._actor = self._kind.actor(network, [self._slot], device, config, range(envs), evaluating=True)
        self._actor.load(flatten(weights_of(network)))
        self._ages = np.zeros(envs, np.int32)

    def reset(self, seed: int | None = None) -> None:
        """Begin an episode. `seed` restarts the random numbers that sample the actions."""
        self._ages[:] = 0
        if self._last_reward is not None:  # what it was told is of the episode before
            self.tell(None, None)
        if seed is not None:
            self._random = np.random.default_rng(seed)

    def tell(self, info: dict[str, Any] | None, reward: float | None) -> None:
        """An environment from `make_env` passes these on for the next action. After a reset, no reward."""
        self._last_info, self._last_reward = info, reward

    def act(
        self,
        observation: Any,
        greedy: bool = False,
        reward: Any = None,
        info: dict[str, Any] | None = None,
        starts: Any = None,
    ) -> Any:
        """The action for the episode's next observation: sampled as in `rnd eval`, or else the best.

        R2D2 also sees the `reward` of the last step, and UseActionMasks may need its `info`. An environment
        from `make_env` passes both on by itself.

        A batch of observations, as from a VectorEnv, gets a batch of actions. `starts`, [N] bool, then marks
        those that are the first of an episode.
        """
        is_batch = self._see(observation, reward, info, starts)
        slot, self._actor.greedy = self._slot, greedy
        slot["draws"][1] = self._random.random(slot["draws"][1].shape, np.float32)
        self._run_network()
        for name in ("actions", "hidden_states", *self.codec.spec.shapes):
            slot[name][:-1] = slot[name][1:]
        self._ages += 1
        self.tell(None, None)
        if is_batch:
            return self.codec.action.batch(slot["actions"][0], like=first_array(observation))
        return self.codec.action(slot["actions"][0, 0].tolist())

    def values(
        self, observation: Any, reward: Any = None, info: dict[str, Any] | None = None, starts: Any = None
    ) -> Values:
        """Of the observation that `act` will be given next. A Q-network's are those of its best action."""
        is_batch = self._see(observation, reward, info, starts)
        self._run_network()
        values = torch.tensor(self._slot["values"][1])
        values = unrescale(values) if self._config.rescale_values else values
        return Values(*values.T.numpy() if is_batch else values[0].tolist())

    def intrinsic_rewards(
        self, observations: Iterable[Any], actions: Iterable[Any] | None = None
    ) -> np.ndarray:
        """The raw intrinsic reward for reaching each observation. It leaves the bonus as it is.

        They count as consecutive steps of a new episode that began at the first of them. `actions` led to
        them, and are given as the bonus sees them; by default all are 0.
        """
        if self.bonus is None:
            raise ValueError("this run has Bonus: none")
        with as_value_error():
            frames = [
                copy_frame(self.codec.frame(observation, is_final=True)) for observation in observations
            ]
        if not frames:
            return np.zeros(0, np.float32)
        parts = {name: torch.from_numpy(part) for name, part in join_frames(frames[:1] + frames).items()}
        spec = self.codec.spec
        given = np.zeros((len(frames), *spec.action_shape)) if actions is None else list(actions)
        taken = torch.from_numpy(np.array(given, spec.action_dtype))
        if len(taken) != len(frames):
            raise ValueError(
                f"expected an action for each of the {len(frames)} observations, got {len(taken)}"
            )
        bonus = self.bonus if self.bonus.stateless_rewards else copy.deepcopy(self.bonus)
        return score_episode(bonus, parts, taken).numpy()

    def _see(self, observation: Any, reward: Any, info: dict[str, Any] | None, starts: Any) -> bool:
        """Write the state into the slot, and return whether it is a batch."""
        info, reward = (
            self._last_info if info is None else info,
            self._last_reward if reward is None else reward,
        )
        with as_value_error():
            envs = self.codec.read.batch_size(observation)
            frame = (
                self.codec.frames(observation, info, np.zeros(envs, bool))
                if envs
                else self.codec.frame(observation, info)
            )
        if (envs or 1) != len(self._ages):
            remembers = self._config.frame_stack > 1 or self.network.hidden_state_size
            if remembers and self._ages.any():
                raise ValueError(
                    f"this policy is in the episodes of {len(self._ages)} environments: call reset() first"
                )
            self._play_in(envs or 1)
        if starts is not None:
            self._ages *= ~as_array(starts).astype(bool)
        if reward is None and self._needs_rewards and self._ages.any():
            warnings.warn(
                "this policy sees the last reward, and gets 0: pass `reward`, or use make_env", stacklevel=3
            )
        for name, part in frame.items():
            self._slot[name][-2] = part
        self._slot["ages"][1], self._slot["rewards"][0] = (
            self._ages,
            0 if reward is None else as_array(reward),
        )
        return bool(envs)

    def _run_network(self) -> None:
        self._actor.act(0, steps=np.ones(len(self._ages), np.int64), ready=np.ones(len(self._ages), bool))
