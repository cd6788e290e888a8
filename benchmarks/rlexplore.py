"""RLeXplore's RND under its own PPO, on EnvPool. It runs in the peers' venv, and prints a line an update."""

import sys
from unittest.mock import Mock

from envpool.atari import AtariGymnasiumEnvPool
from torch import nn

# Only its augmentations use torchvision, which would bring another build of torch.
sys.modules["torchvision.transforms"] = sys.modules["torchvision"] = Mock()

from rllte.agent import PPO  # noqa: E402
from rllte.env.atari import make_envpool_atari_env  # noqa: E402
from rllte.xplore.reward import RND  # noqa: E402

_STEPS, _FEATURES = 128, 448


class AnnouncedPPO(PPO):
    def update(self) -> None:
        super().update()
        print("learned", flush=True)


def main() -> None:
    count, updates = map(int, sys.argv[1:])
    AtariGymnasiumEnvPool.num_envs = count  # which its wrapper expects
    envs = make_envpool_atari_env("MontezumaRevenge-v5", count, asynchronous=False)
    size = count * _STEPS // 4
    agent = AnnouncedPPO(envs, num_steps=_STEPS, feature_dim=_FEATURES, batch_size=size, n_epochs=4)
    # Its last convolution has half the paper's channels.
    agent.encoder.trunk = nn.Sequential(
        *agent.encoder.trunk[:4],
        *(nn.Conv2d(64, 64, 3), nn.ReLU(), nn.Flatten()),
        *(nn.Linear(64 * 7 * 7, 256), nn.ReLU(), nn.Linear(256, _FEATURES), nn.ReLU()),
    )
    agent.set(
        reward=RND(envs, latent_dim=512, batch_size=size)
    )  # one epoch of all, as ours four of a quarter
    agent.train(updates * count * _STEPS)


if __name__ == "__main__":
    main()
