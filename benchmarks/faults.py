"""Kill Montezuma runs at seeded random moments, and compare them with runs that were left alone."""

import random
import sys
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil
import torch

from benchmarks import harness
from benchmarks.harness import Settings

Kill = tuple[str, str]  # when, and whom
_VICTIMS = ("main", "learner", "worker")
_SETTINGS = harness.CPU | {
    "num_workers": 16,
    "rollout_steps": 16,
    "batch_size": 128,
    "ppo_passes": 1,
    "num_init_steps": 128,
    "max_steps_per_episode": 300,
    "threads": 1,
}


class _Target:
    """A run that is started again, with any number of workers, whenever its main process is gone."""

    def __init__(self, folder: Path, settings: Settings, chance: random.Random) -> None:
        self._folder, self._settings, self._chance = folder, settings, chance
        self._process: psutil.Popen | None = None

    def strike(self, moment: str, victim: str) -> None:
        warm_ups = self._output().count("warm-up:")
        self._until(lambda: self._children("learner") and self._children("worker"))
        if moment == "warm-up":
            self._until(lambda: self._output().count("warm-up:") > warm_ups)
        elif moment != "start":
            size = self._logged_bytes()
            self._until(lambda: self._logged_bytes() > size)
        if moment == "saving":
            self._until(lambda: any(self._folder.glob("checkpoints/.*.partial")), poll_seconds=0.001)
        else:
            time.sleep(self._chance.uniform(0, 0.2 if moment == "warm-up" else 1.0))
        assert self._process is not None
        children = self._children("learner") + self._children("worker")
        (self._process if victim == "main" else self._chance.choice(self._children(victim))).kill()
        self._until(lambda: not any(_is_alive(child) for child in children))

    def stop(self) -> None:
        if self._process is not None:
            self._process.terminate()
            self._process.wait()

    def _until(self, condition: Callable[[], object], poll_seconds: float = 0.05) -> None:
        deadline = time.monotonic() + 120
        while True:
            if self._process is None or self._process.poll() is not None:
                # The supervisor may give up after three kills in a row; any other failure is a finding.
                if (
                    self._process
                    and self._process.returncode > 0
                    and "giving up" not in self._output()[-200:]
                ):
                    raise RuntimeError(self._output()[-2000:])
                endless = {"num_epochs": 10**6, "env_processes": self._chance.randint(1, 3)}
                self._process = harness.start(self._folder, self._settings | endless)
            if condition():
                return
            if time.monotonic() > deadline:
                raise TimeoutError(self._output()[-2000:])
            time.sleep(poll_seconds)

    def _children(self, name: str) -> list[psutil.Process]:
        with suppress(psutil.Error):
            assert self._process is not None
            return [child for child in self._process.children() if child.name().startswith(f"rnd {name}")]
        return []

    def _output(self) -> str:
        path = harness.output_path(self._folder)
        return path.read_text() if path.exists() else ""

    def _logged_bytes(self) -> int:
        return (self._folder / "metrics.jsonl").stat().st_size


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def survives(work: Path, settings: Settings, kills: list[Kill], seed: int) -> bool:
    """Whether a run that suffers `kills` ends with the logs and the learner of one that suffers none."""
    killed, calm = work / "killed", work / "calm"
    target = _Target(killed, settings | {"checkpoint_seconds": 0}, random.Random(seed))
    try:
        for kill in kills:
            target.strike(*kill)
    finally:
        target.stop()
    budget = len(harness.read(killed)) + 2
    logs, learners = [], []
    for folder in (killed, calm):
        harness.train(folder, settings | {"num_epochs": budget})
        metrics = [
            {k: v for k, v in line.items() if not k.startswith("time/")} for line in harness.read(folder)
        ]
        logs.append((metrics, harness.read(folder, "episodes.jsonl")))
        learners.append(torch.load(max(folder.glob("checkpoints/update-*.pt")))["state"]["learner"])
    print(f"{len(kills)} kills over {budget} updates and {len(logs[1][1])} episodes", flush=True)
    try:
        torch.testing.assert_close(*learners, atol=0, rtol=0)
    except AssertionError as difference:
        print(difference)
        return False
    return logs[0] == logs[1]


def main() -> int:
    parser = harness.parser(__doc__)
    parser.add_argument("--kills", type=int, default=100, help="half at lag 0, half recurrent at lag 1")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    harness.require_empty(options.work)
    chance, failed = random.Random(options.seed), False
    for lag in (0, 1):
        kills = [("warm-up", victim) for victim in chance.sample(_VICTIMS, 3)]
        moments = chance.choices(
            ["start", "training", "saving"], [1, 3, 2], k=options.kills // 2 - len(kills)
        )
        kills += [(moment, chance.choice(_VICTIMS)) for moment in moments]
        settings = _SETTINGS | {"policy_lag": lag, "recurrent": bool(lag)}
        equal = survives(options.work / f"lag-{lag}", settings, kills, options.seed)
        tally = ", ".join(
            f"{name} {count}" for part in zip(*kills, strict=True) for name, count in Counter(part).items()
        )
        print(f"lag {lag} ({tally}): {'identical' if equal else 'DIFFERENT'}", flush=True)
        failed |= not equal
    return failed


if __name__ == "__main__":
    sys.exit(main())
