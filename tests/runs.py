"""Starting small runs, in this process or as real ones, and reading what they leave."""

import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import torch
import yaml

from rnd.training.settings import Request, read_settings
from rnd.training.supervisor import train as supervise
from rnd.util.config.layers import entries_of
from rnd.util.config.schema import Config
from rnd.util.signals import StopFlag

ROOT = Path(__file__).parent.parent
DATA = ROOT / "tests" / "data"
ENVIRONMENT = {
    **os.environ,
    "PYTHONPATH": str(ROOT),
    "GLOO_SOCKET_IFNAME": "lo",
}
SMALL = {
    "num_workers": 3,
    "rollout_steps": 8,
    "batch_size": 8,
    "ppo_passes": 1,
    "num_init_steps": 10,
    "num_epochs": 4,
    "hidden_size": 8,
    "bonus_size": 8,
    "threads": 1,
    "env_processes": 1,
    "optim_device": "cpu",
    "run_device": "cpu",
    "run_dir": "run",
}
GAME = SMALL | {"image_height": 36, "image_width": 44, "max_steps_per_episode": 13}
TOY = SMALL | {"env_name": "tests.toys:Counter-v0"}
SEARCH = {
    "algorithm": "search",
    "num_workers": 3,
    "rollout_steps": 12,
    "num_epochs": 4,
    "bonus_size": 8,
    "env_processes": 1,
    "run_dir": "run",
}
MAZE = SEARCH | {"env_name": "tests.mazes:Maze", "num_workers": 4}
_SMALL_REPLAY = {
    "replay_size": 150,
    "replay_start_steps": 40,
    "batch_size": 4,
    "target_every_steps": 20,
    "save_replay": True,
    # A schedule follows the budget, which many tests raise on the way.
    "importance_start": 0.4,
    "importance_end": 0.4,
}
_SMALL_ALGORITHMS = {
    "ppo": {},
    "a2c": {"decay_learning_rate": False},
    "a3c": {"num_workers": 2, "rollouts_per_update": 2},
    "dqn": _SMALL_REPLAY | {"samples_per_insert": 0.75, "epsilon_steps": 50, "return_steps": 2},
    "r2d2": _SMALL_REPLAY
    | {
        "sequence_steps": 4,
        "sequence_period": 2,
        "burn_in_steps": 2,
        "return_steps": 2,
        "samples_per_insert": 1,
    },
}
ALGORITHMS = list(_SMALL_ALGORITHMS)


def under(algorithm, settings, **changes):
    """Small settings like `settings`, for any algorithm."""
    merged = settings | _SMALL_ALGORITHMS[algorithm] | {"algorithm": algorithm, "eval_every_steps": None}
    return {name: value for name, value in merged.items() if Config(algorithm=algorithm).uses(name)} | changes


def train(settings, preset=None, stop=None, **changes):
    """Run without child processes, and return the run folder."""
    entries = entries_of({"in_process": True, **settings, **changes}, "the test")
    return supervise(Request.read(preset, entries), stop or StopFlag())


def train_by_file(path, preset=None, **changes):
    entries = entries_of({"in_process": True, **changes}, "the test")
    return supervise(Request.read(preset, read_settings(Path(path)), entries), StopFlag())


def flags(settings, **changes):
    return [f"--{name.replace('_', '-')}={value}" for name, value in (settings | changes).items()]


def command(settings, **changes):
    return [sys.executable, str(ROOT / "montezuma_train.py"), *flags(settings, **changes)]


def run(settings, **changes):
    """Run the real command to its end."""
    return subprocess.run(command(settings, **changes), env=ENVIRONMENT, capture_output=True, text=True)


def rnd(*arguments, path=(str(ROOT),)):
    """The `rnd` command, with `path` as PYTHONPATH."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(path)}
    return subprocess.run(
        [sys.executable, "-P", "-m", "rnd", *arguments], env=environment, capture_output=True, text=True
    )


def as_a_users_folder():
    """Returns variables under which processes find `tests` here, and nothing else of the clone but `rnd`."""
    Path("tests").symlink_to(ROOT / "tests")
    return ENVIRONMENT | {"PYTHONPATH": ""}


@contextmanager
def started(arguments):
    """A real process in a group of its own, with its output in output.txt. It never outlives the block."""
    with Path("output.txt").open("a") as output:
        process = psutil.Popen(
            arguments, env=ENVIRONMENT, stdout=output, stderr=output, start_new_session=True
        )
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, 9)
        process.wait()


def output():
    return Path("output.txt").read_text()


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, output()
        time.sleep(0.02)
    return result


def group_members(process):
    members = []
    for each in psutil.process_iter():
        with suppress(psutil.Error, ProcessLookupError):
            if os.getpgid(each.pid) == process.pid and each.status() != psutil.STATUS_ZOMBIE:
                members.append(each)
    return members


def copy_of_the_source():
    """For pip to build from, since it leaves files behind."""
    source = Path.cwd() / "source"
    for name in ("rnd", "environments", "training", "util", "examples"):
        shutil.copytree(
            ROOT / name, source / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__")
        )
    for name in ("pyproject.toml", "setup.py", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    return source


def make_run(name, scores=(1.0, 2.0), **settings):
    folder = Path(name)
    folder.mkdir(parents=True)
    (folder / "config.yaml").write_text(yaml.safe_dump({"NumEpochs": 2, **settings}))
    lines = (
        {"update": n, "agent_steps": 10 * n, "time/elapsed_seconds": 3.0 * n, "episode/score": score}
        for n, score in enumerate(scores, start=1)
    )
    (folder / "metrics.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    return folder


def lines(folder, name="metrics.jsonl"):
    path = Path(folder) / name
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []


def updates(folder):
    return [line["update"] for line in lines(folder)]


def newest(folder):
    return max(Path(folder).glob("checkpoints/update-*.pt"))


def load(path):
    return torch.load(path, weights_only=True)


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def rewrite(path, change):
    """Have `change` edit the checkpoint in that file."""
    change(checkpoint := load(path))
    torch.save(checkpoint, path)


def saved_update():
    return load(newest("run"))["progress"]["update"]


def assert_same_run(folder, other):
    """Logs, weights, optimizer, normalizers and the map are equal bit for bit, the clock aside."""

    def logs(folder):
        timeless = [{k: v for k, v in line.items() if not k.startswith("time/")} for line in lines(folder)]
        return timeless, (Path(folder) / "episodes.jsonl").read_text()

    assert all(logs(folder))
    assert logs(folder) == logs(other)
    ours, theirs = ([(c := load(newest(each)))["state"]["learner"], c["map"]] for each in (folder, other))
    for learner, _ in (ours, theirs):
        learner.pop("replay", None)  # a random token
    torch.testing.assert_close(ours, theirs, atol=0, rtol=0)


def best_route(folder):
    return json.loads((Path(folder) / "routes" / "best.json").read_text())


def assert_same_search(folder, other):
    """Logs, routes, the archive, the bonus and the map are equal bit for bit, the clock aside."""

    def outcome(folder):
        timeless = [{k: v for k, v in line.items() if not k.startswith("time/")} for line in lines(folder)]
        checkpoint = load(newest(folder))
        del checkpoint["state"]["ale-py"]
        return timeless, lines(folder, "routes/shortest.jsonl"), [checkpoint["state"], checkpoint["map"]]

    ours, theirs = outcome(folder), outcome(other)
    assert ours[0]
    assert ours[:2] == theirs[:2]
    torch.testing.assert_close(ours[2], theirs[2], atol=0, rtol=0)
