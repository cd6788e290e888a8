"""A rollout as it lies on the device, where the stacks are gathered from its frames."""

import torch
from torch import Tensor

from rnd.bonus import RNDBonus
from rnd.engine import Engine
from rnd.frames import gather, stack_indices
from rnd.networks.policy import Policy, Prediction
from rnd.rollout import Steps


class DeviceRollout:
    """A rollout's frames, sent once and still bytes. Sample t N + n is environment n at step t.

    Samples are picked by index tensors, never by slices, for each of which XLA would compile again.
    """

    def __init__(self, rollout: Steps, engine: Engine) -> None:
        self._engine, (self._steps, self._envs) = engine, rollout.actions.shape
        self._frames = {name: engine.upload(part) for name, part in rollout.frames.items()}
        self._stacks = stack_indices(rollout.ages, rollout.stack).flatten(0, 1).to(engine.device)
        self._starts = (rollout.ages == 0).flatten().to(engine.device)
        self._memory = rollout.memory.flatten(0, 1).to(engine.device)
        self._next_frame_offset = rollout.stack * self._envs

    def next_frames(self, samples: Tensor) -> dict[str, Tensor]:
        """The frame that followed each of `samples`: each part [*samples.shape, *shape]."""
        return gather(self._frames, samples + self._next_frame_offset)

    def inputs(self, samples: Tensor) -> tuple[dict[str, Tensor], Tensor]:
        """The stacks and the episode starts of `samples`, [L, B], as a Trunk takes them."""
        # In one row, or the convolutions of a recurrent policy would not be split over the chips.
        row = self._engine.shard(samples.reshape(1, -1)) if len(samples) > 1 else samples
        return gather(self._frames, self._stacks[row]), self._starts[samples]

    def memory_at(self, samples: Tensor) -> Tensor:
        return self._memory[samples]

    def predict(self, policy: Policy, samples: Tensor) -> Prediction:
        """Run the policy on `samples`, [L, B], whose columns are consecutive steps."""
        return policy(*self.inputs(samples), self.memory_at(samples[0]))

    def predict_all(self, policy: Policy) -> tuple[Tensor, Tensor]:
        """Log-probabilities, [T + 1, N, actions], and values, [T + 1, N, 2], on the host."""

        @torch.no_grad()
        def predict(piece: Tensor) -> Tensor:
            return torch.cat(self.predict(policy, piece)[:2], dim=-1)

        states = torch.arange(len(self._starts)).view(self._steps + 1 if policy.memory_size else 1, -1)
        output = torch.cat(list(self._engine.map(predict, states)), dim=1)
        output = self._engine.download(output).view(self._steps + 1, self._envs, -1)
        return output[..., :-2], output[..., -2:]

    def score_all(self, bonus: RNDBonus, first_step: int = 0) -> tuple[Tensor, Tensor]:
        """From `first_step` on: raw bonuses, [T, N] on the host, and the target's features on the device."""
        samples = torch.arange(first_step * self._envs, self._steps * self._envs).unsqueeze(0)
        scores = self._engine.map(lambda piece: bonus.score(self.next_frames(piece)), samples)
        errors, features = (torch.cat(each, dim=1) for each in zip(*scores, strict=True))
        return self._engine.download(errors).view(-1, self._envs), features[0]
