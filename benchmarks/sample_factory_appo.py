"""Sample Factory's APPO on EnvPool. It runs in the peers' venv, and prints a line an update."""

import sys
from typing import Any

from sample_factory.algo.runners.runner import Runner
from sample_factory.algo.utils.misc import LEARNER_ENV_STEPS
from sample_factory.train import make_runner
from sf_examples.envpool.atari.train_envpool_atari import parse_atari_args, register_atari_components

_STEPS, _FRAME_SKIP = 128, 4


def _announce(runner: Runner, message: dict[str, Any], policy: int) -> None:
    if message[LEARNER_ENV_STEPS]:
        print("learned", flush=True)


def main() -> None:
    count, updates = map(int, sys.argv[1:3])
    settings = {
        "env": "atari_montezuma",
        "device": "cpu",
        "num_workers": 1,
        "env_agents": count,
        "batch_size": count * _STEPS // 4,
        "train_for_env_steps": updates * count * _STEPS * _FRAME_SKIP - 1,
    }
    flags = [f"--{name}={value}" for name, value in settings.items()]
    register_atari_components()
    _, runner = make_runner(
        parse_atari_args([*flags, "--encoder_conv_mlp_layers", "256", "448", *sys.argv[3:]])
    )
    runner.policy_msg_handlers[LEARNER_ENV_STEPS].append(_announce)
    sys.exit(runner.init() or runner.run())


if __name__ == "__main__":
    main()
