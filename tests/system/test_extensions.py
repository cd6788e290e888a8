"""A researcher's own classes in real processes, beside modules that are named like our packages."""

import subprocess
import sys
from pathlib import Path

import torch

from tests.runs import (
    GAME,
    SMALL,
    as_a_users_folder,
    assert_same_run,
    command,
    flags,
    lines,
    load,
    newest,
    rnd,
    train,
)
from tests.system.test_ranks import side_by_side
from tests.training.test_extensions import OWN

USERS_FILES = {
    "util.py": "WIDTH = 3\nfrom tests.extensions import Dense\nclass MyEncoder(Dense): pass",
    "training/sizes.py": "LENGTH = 5",
    "environments.py": """
import gymnasium
from tests.toys import Counter
def make():
    from training.sizes import LENGTH  # late, as an entry point's imports are
    return Counter(LENGTH, (36, 36))
gymnasium.register("Mine-v0", "environments:make")
""",
    "mine.py": """
from util import WIDTH
from tests.extensions import Demanding
class MyBonus(Demanding):
    def __init__(self, spec):
        super().__init__(spec, WIDTH)
""",
}
SCRIPT = """
import numpy, rnd, util
from mine import MyBonus
settings = {settings} | dict(env_name="environments:Mine-v0", encoder=util.MyEncoder)
folder = rnd.train(settings, bonus=MyBonus, encoder_options=dict(features=numpy.int64(7)))
policy = rnd.load_policy(folder)
assert type(policy.bonus) is MyBonus and type(policy.network.encoder) is util.MyEncoder
assert policy.network.encoder.features == 7
assert policy.act(policy.make_env().reset()[0]) in (0, 1)
import util as again
assert again is util
"""


def write_users_files():
    for name, text in USERS_FILES.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    return as_a_users_folder()


def test_classes_passed_to_rnd_train_are_trained_loaded_and_recorded():
    environment = write_users_files()
    Path("script.py").write_text(SCRIPT.format(settings=SMALL | {"eval_every_steps": 96, "eval_episodes": 1}))
    subprocess.run([sys.executable, "script.py"], env=environment, check=True)
    assert lines("run", "evaluations.jsonl")[0]["lengths"] == [5]
    played = rnd("eval", "run", "--episodes=1", "--video=a.gif", path=())
    assert (played.returncode, Path("a.gif").exists()) == (0, True), played.stderr


def test_a3cs_workers_import_them_beside_their_environment():
    write_users_files()
    own = {"env_name": "environments:Mine-v0", "encoder": "util:MyEncoder", "bonus": "mine:MyBonus"}
    settings = {
        "algorithm": "a3c",
        "num_workers": 2,
        "rollouts_per_update": 9,
        "num_epochs": 2,
        "run_dir": "run",
    }
    result = rnd("train", "--preset=vector", *flags(settings | own), path=())
    assert result.returncode == 0, result.stderr
    steps = lines("run")[-1]["agent_steps"]
    assert sum(bonus["calls"] for bonus in load(newest("run"))["state"]["bonuses"]) == steps // 40


def test_two_ranks_keep_one_bonus_and_resume_exactly():
    settings = GAME | OWN | {"num_workers": 4, "in_process": True}
    for changes in ({"num_epochs": 2}, {}, {"run_dir": "whole"}):
        assert side_by_side(*[command(settings, **changes)] * 2) == [("", 0), ("", 0)]
    assert_same_run("run", "whole")
    assert {line["ranks/distinct_weights"] for line in lines("run")} == {1}
    ours, alone = (
        load(newest(folder))["state"]["learner"]["bonus"]
        for folder in ("run", train(settings, run_dir="alone"))
    )
    assert torch.equal(ours["ages"], alone["ages"])
    assert ours["calls"] == 4
