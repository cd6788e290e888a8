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
from rnd.environments.frames import Frame, copy_frame
from rnd.networks.trunk import Trunk
from rnd.q_targets import unrescale
from rnd.training.networks import PolicyKind
from rnd.util.config.schema import Config
from rnd.util.devices import Device
from rnd.util.errors import BadInput
from rnd.util.seeds import derive_seed
from rnd.util.shared import SharedArrays
from rnd.weights import flatten, weights_of


class Values(NamedTuple):
    """Expected discounted returns, in the units of the clipped or scaled rewards that were learned from."""

    extrinsic: float
    intrinsic: float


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
        self._codec, self.network, self.bonus = codec, network, bonus
        self._slot = SharedArrays(kind.slot_layout(config, codec.spec, network.hidden_state_size, 1))
        device = Device("cpu", config, threads=1, ours=False)
        self._actor = kind.actor(network, [self._slot], device, config, range(1), evaluating=True)
        self._actor.load(flatten(weights_of(network)))
        self.tell(None, None)
        self._needs_rewards = network.has_extra_inputs
        self.reset(derive_seed(config.seed, "loaded policy"))

    def reset(self, seed: int | None = None) -> None:
        """Begin an episode. `seed` restarts the random numbers that sample the actions."""
        self._age = 0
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
        reward: float | None = None,
        info: dict[str, Any] | None = None,
    ) -> Any:
        """The action for the episode's next observation: sampled as in `rnd eval`, or else the best.

        R2D2 also sees the `reward` of the last step, and UseActionMasks may need its `info`. An environment
        from `make_env` passes both on by itself.
        """
        slot, self._actor.greedy = self._slot, greedy
        slot["draws"][1] = self._random.random(slot["draws"][1].shape, np.float32)
        self._run_network(observation, reward, info)
        for name in ("actions", "hidden_states", *self._codec.spec.shapes):
            slot[name][:-1] = slot[name][1:]
        self._age += 1
        self.tell(None, None)
        return self._codec.action(slot["actions"][0, 0].tolist())

    def values(
        self, observation: Any, reward: float | None = None, info: dict[str, Any] | None = None
    ) -> Values:
        """Of the observation that `act` will be given next. A Q-network's are those of its best action."""
        self._run_network(observation, reward, info)
        values = torch.from_numpy(self._slot["values"][1, 0])
        return Values(*(unrescale(values) if self._config.rescale_values else values).tolist())

    def intrinsic_rewards(
        self, observations: Iterable[Any], actions: Iterable[Any] | None = None
    ) -> np.ndarray:
        """The raw intrinsic reward for reaching each observation. It leaves the bonus as it is.

        They count as consecutive steps of a new episode that began at the first of them. `actions` led to
        them, and are given as the bonus sees them; by default all are 0.
        """
        if self.bonus is None:
            raise ValueError("this run has Bonus: none")
        if not (frames := [self._frame(observation, None, acts=False) for observation in observations]):
            return np.zeros(0, np.float32)
        parts = {
            name: torch.from_numpy(np.stack([frame[name] for frame in frames[:1] + frames]))
            for name in frames[0]
        }
        spec = self._codec.spec
        given = np.zeros((len(frames), *spec.action_shape)) if actions is None else list(actions)
        taken = torch.from_numpy(np.array(given, spec.action_dtype))
        if len(taken) != len(frames):
            raise ValueError(
                f"expected an action for each of the {len(frames)} observations, got {len(taken)}"
            )
        bonus = self.bonus if self.bonus.stateless_rewards else copy.deepcopy(self.bonus)
        return score_episode(bonus, parts, taken).numpy()

    def _run_network(self, observation: Any, reward: float | None, info: dict[str, Any] | None) -> None:
        slot, reward = self._slot, self._last_reward if reward is None else reward
        if reward is None and self._needs_rewards and self._age:
            warnings.warn(
                "this policy sees the last reward, and gets 0: pass `reward`, or use make_env", stacklevel=3
            )
        for name, part in self._frame(observation, self._last_info if info is None else info).items():
            slot[name][-2, 0] = part
        slot["ages"][1], slot["rewards"][0] = self._age, reward or 0
        self._actor.act(0, steps=np.ones(1, np.int64), ready=np.ones(1, bool))

    def _frame(self, observation: Any, info: dict[str, Any] | None, acts: bool = True) -> Frame:
        try:
            return copy_frame(self._codec.frame(observation, info, not acts))
        except BadInput as error:
            raise ValueError(str(error)) from None
