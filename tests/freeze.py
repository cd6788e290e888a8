"""`python -m tests.freeze` adds the tiny runs of today's checkpoint format that tests/data lacks."""

import json
import shutil
import tempfile
from contextlib import chdir

from tests.runs import DATA, TOY, lines, newest, train, under
from util.checkpoints import VERSION

_UPDATES = 4
_RUNS = {
    "ppo": {},
    "a2c": {"policy_lag": 1},
    "a3c": {"target_every_steps": 20},
    "dqn": {"exploration": "variance", "non_greedy_share": 0.1},
    "r2d2": {},
}


def freeze(algorithm, frozen):
    settings = under(algorithm, TOY, env_name="CartPole-v1", learning_rate=0.01, **_RUNS[algorithm])
    run = train(settings, num_epochs=_UPDATES)
    for each in set(run.glob("checkpoints/*.pt")) - {newest(run)}:
        each.unlink()
    shutil.copytree(run, frozen, ignore=shutil.ignore_patterns(".lock"))
    following = lines(train(settings, num_epochs=_UPDATES + 1))[-1]
    kept = {name: value for name, value in following.items() if not name.startswith("time/")}
    frozen.with_name(f"{frozen.name}.next.json").write_text(json.dumps(kept, indent=1) + "\n")


if __name__ == "__main__":
    for algorithm in _RUNS:
        if not (frozen := DATA / f"format-{VERSION}" / f"cartpole-{algorithm}").exists():
            with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
                freeze(algorithm, frozen)
