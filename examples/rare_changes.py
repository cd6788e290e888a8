"""An episodic bonus for images that show what the agent holds at fixed places, as Crafter's do. Try:

    rnd train --preset pixels --env-name examples.crafter_env:Crafter --ext-coeff 0 \\
        --bonus examples.rare_changes:RareChanges
"""

import torch

import rnd


class RareChanges(rnd.Bonus):
    """-log p of the rarest pixel that changes for the first time in the episode.

    p is the share of all episodes in which that pixel changed. Scenery changes in every one, and so is worth
    nothing, however new it looks. Its loop over time would be slow to compile on XLA.
    """

    environment_state = ("has_changed",)
    has_changed: torch.Tensor
    changes: torch.Tensor
    episodes: torch.Tensor

    def __init__(self, spec: rnd.Spec) -> None:
        super().__init__()
        if "image" not in spec.shapes:
            raise ValueError("RareChanges needs an environment with images")
        _, height, width = spec.shapes["image"]
        self.register_buffer("has_changed", torch.zeros(spec.num_envs, height * width, dtype=torch.bool))
        self.register_buffer("changes", torch.ones(height * width))
        self.register_buffer("episodes", torch.ones(()))

    def rewards(self, transitions: rnd.Transitions) -> torch.Tensor:
        before, after = transitions.observations["image"], transitions.next_observations["image"]
        changed = (before != after).any(dim=2).flatten(2) & ~transitions.resets.unsqueeze(2)
        rewards = []
        for starts, pixels in zip(transitions.episode_starts, changed, strict=True):
            self.has_changed &= ~starts.unsqueeze(1)
            firsts = pixels & ~self.has_changed
            self.has_changed |= pixels
            self.episodes += starts.sum()
            self.changes += firsts.sum(0)
            rewards.append((firsts * (self.episodes / self.changes).log()).amax(1))
        return torch.stack(rewards)
