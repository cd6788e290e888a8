"""`python -m tests.freeze` adds the tiny runs of today's checkpoint format that tests/data lacks."""

import json
import shutil
import tempfile
from contextlib import chdir

from rnd.util.checkpoints import VERSION
from tests.runs import DATA, GAME, SEARCH, TOY, lines, newest, train, under
from tests.training.test_bonus_wrapper import play, wanderers
from tests.training.test_demonstrations import write_descent
from tests.training.test_restores import SEARCHING

_CARTPOLE = TOY | {"env_name": "CartPole-v1", "learning_rate": 0.01}
_PLAIN = {"bonus": "none", "frame_stack": 1}
_RUNS = {
    "cartpole-ppo": under("ppo", _CARTPOLE),
    "cartpole-a2c": under("a2c", _CARTPOLE, policy_lag=1),
    "cartpole-a3c": under("a3c", _CARTPOLE, target_every_steps=20),
    "cartpole-dqn": under("dqn", _CARTPOLE, exploration="variance", non_greedy_share=0.1),
    "cartpole-r2d2": under("r2d2", _CARTPOLE),
    "cartpole-self-imitation": dict(_CARTPOLE, self_imitation=5, center_bonus=True),
    "cartpole-noveld": dict(_CARTPOLE, bonus="noveld", bonus_options={"window": 64}),
    "cartpole-snd": dict(_CARTPOLE, bonus="snd"),
    "cartpole-count": dict(_CARTPOLE, bonus="count", bonus_options={"window": 64}),
    "cartpole-batch": dict(_CARTPOLE, env_backend="vector"),
    "cartpole-icm": dict(_CARTPOLE, bonus="icm"),
    "pendulum-e3b-rnd": dict(_CARTPOLE, env_name="Pendulum-v1", bonus="e3b-rnd", bonus_options={"size": 4}),
    "taxi-masks": dict(TOY | _PLAIN, env_name="Taxi-v4", use_action_masks=True),
    "minigrid-grid": dict(
        TOY | _PLAIN,
        env_name="minigrid:MiniGrid-Empty-5x5-v0",
        encoder="grid",
        encoder_options={"channels": 2, "symbols": 12},
    ),
    "pettingzoo-relay": dict(TOY, env_name="tests.games:parallel_env", env_kwargs={"game": "Relay"}),
    "mountain-car-search": dict(SEARCH, env_name="MountainCar-v0"),
    "montezuma-search": dict(SEARCH, image_height=36, image_width=36),
    "montezuma-impala": dict(GAME | _PLAIN, encoder="impala", encoder_options={"channels": [2, 2, 2]}),
    "montezuma-demonstrations": dict(
        GAME | _PLAIN, encoder="foreground", encoder_options={"scenes": 2}, demonstrations="search"
    ),
    "montezuma-foreground": dict(
        GAME | _PLAIN, encoder="mlp", bonus="foreground", bonus_options={"scenes": 2}
    ),
    "maze-restores": dict(SEARCHING, num_epochs=8),
    "montezuma-waypoints": under(
        "dqn", GAME | _PLAIN, encoder="mlp", demonstrations="search", waypoints=True, closeup=True, clock=True
    ),
}


def freeze(settings, frozen):
    write_descent()
    run = train(settings)
    for each in set(run.glob("checkpoints/*.pt")) - {newest(run)}:
        each.unlink()
    shutil.copytree(run, frozen, ignore=shutil.ignore_patterns(".lock", "console.log"))
    following = lines(train(settings, num_epochs=settings["num_epochs"] + 1))[-1]
    kept = {name: value for name, value in following.items() if not name.startswith("time/")}
    frozen.with_name(f"{frozen.name}.next.json").write_text(json.dumps(kept, indent=1) + "\n")


def freeze_wrapper(frozen):
    """It trains once before the save, and once after."""
    play(env := wanderers("rnd", count=32), 20)
    env.save(frozen)
    frozen.with_suffix(".next.json").write_text(json.dumps(play(env, 19, seed=1)[-1].tolist()) + "\n")


if __name__ == "__main__":
    if not (frozen := DATA / f"format-{VERSION}" / "bonus-wrapper.pt").exists():
        frozen.parent.mkdir(exist_ok=True)
        freeze_wrapper(frozen)
    for name, settings in _RUNS.items():
        if not (frozen := DATA / f"format-{VERSION}" / name).exists():
            with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
                freeze(settings, frozen)
