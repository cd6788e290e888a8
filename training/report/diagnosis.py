"""`rnd doctor RUN`: what a run's metrics say is wrong with it, the evidence, and the setting to try.

Most signs also show in a run that has solved its task, so those count only while the score has not risen.
docs/diagnosing.md has each threshold.
"""

import math
import re
import textwrap
from array import array
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rnd.training.report.records import RunRecord, read_runs
from rnd.util.jsonl import read_lines
from rnd.util.run_folder import EPISODES

FEWEST_UPDATES, _FIRST_EPISODES = 20, 30
_DEAD_SHARE, _DROWNING_RATIO, _COLLAPSED_SHARE = 0.1, 10, 0.05
_LEAST_EXPLAINED, _LEAST_GROWTH, _WAITING_SHARE = 0.05, 0.01, 0.9


class Finding(NamedTuple):
    name: str
    evidence: str
    remedy: str


def describe_runs(paths: Sequence[Path]) -> str:
    return "\n".join(map(_describe, read_runs(paths)))


def _describe(run: RunRecord) -> str:
    title = f"{run.folder}, after {run.agent_steps:,} steps:"
    if (run.last("update") or 0) < FEWEST_UPDATES:
        return f"{title} too early to tell, with fewer than {FEWEST_UPDATES} updates"
    if run.config.search_steps and len(_series(run, "loss/value_ext")) < FEWEST_UPDATES:
        cause = "policy has hardly trained" if "route/score" in run.metrics else "search has no route yet"
        return f"{title} too early to tell, as the {cause}"
    lines = [
        textwrap.fill(text, 100, initial_indent=indent, subsequent_indent="    ", break_on_hyphens=False)
        for name, evidence, remedy in diagnose(run)
        for text, indent in ((f"{name}: {evidence}.", "  "), (f"Try {remedy}.", "    "))
    ]
    if not lines and run.config.ext_coeff and not _has_improved(run):
        return f"{title} no fault is found, but the score has not risen beyond chance"
    return "\n".join([title, *lines]) if lines else f"{title} nothing looks wrong"


def diagnose(run: RunRecord) -> list[Finding]:
    config = run.config
    seeks_rewards = run.is_search or config.ext_coeff > 0
    checks = [_drowning, _no_reward] * seeks_rewards
    if not (seeks_rewards and _has_improved(run)):
        checks += [_dead_bonus, _collapsed_entropy, _useless_values, _stalled_coverage]
    return [finding for check in (*checks, _waiting) for finding in check(run)]


def _series(run: RunRecord, name: str) -> np.ndarray:
    values = run.metrics.get(name, np.zeros(0))
    return values[~np.isnan(values)]


def _quarter(run: RunRecord, name: str) -> float:
    """The median in the run's last quarter. NaN, which fails every comparison, if none."""
    values = _series(run, name)
    return float(np.median(np.array_split(values, 4)[-1])) if len(values) >= 4 else math.nan


@lru_cache(maxsize=1)
def _scores(run: RunRecord) -> tuple[np.ndarray, list[float]]:
    """Of all episodes, and of each environment's first ones, since the first to end are the shortest."""
    scores, firsts, played = array("d"), list[float](), Counter[int]()
    for episode in filter(None, read_lines(run.folder / EPISODES)):
        scores.append(episode["score"])
        firsts += [episode["score"]] * (played[episode["env"]] * run.config.num_workers < _FIRST_EPISODES)
        played[episode["env"]] += 1
    return np.array(scores), firsts


def _has_rewards(run: RunRecord) -> bool:
    """Whether its later episodes differ in their scores."""
    scores, _ = _scores(run)
    return len(set(scores[-len(scores) // 4 :])) > 1


def _has_improved(run: RunRecord) -> bool:
    """Beyond chance since its first episodes, and it has kept half of the most that it gained."""
    if run.is_search:
        return len(_series(run, "route/score")) > 0
    scores, firsts = _scores(run)
    if not firsts or len(scores) < 2 * len(firsts):
        return False
    tenths = np.array_split(scores, max(2, min(10, len(scores) // _FIRST_EPISODES)))
    gains = [tenth.mean() - np.mean(firsts) for tenth in tenths]
    error = math.sqrt(sum(np.var(sample) / len(sample) for sample in (firsts, tenths[-1])))
    return bool(gains[-1] > max(3 * error, max(gains) / 2))


def _any_of(run: RunRecord, *remedies: str) -> str:
    """Without those whose flag the run's algorithm would refuse."""
    *others, last = (
        remedy
        for remedy in remedies
        if all(run.config.uses(flag.replace("-", "_")) for flag in re.findall(r"--(\S+)", remedy))
    )
    return ", or ".join(filter(None, [", ".join(others), last]))


def _next_bonus(run: RunRecord) -> str:
    after_rnd = "--bonus none" if run.is_search else "--bonus noveld"  # a search takes no other
    return {"none": "--bonus rnd", "rnd": after_rnd}.get(run.config.bonus, "another --bonus")


def _no_reward(run: RunRecord) -> Iterator[Finding]:
    scores = _series(run, "route/score") if run.is_search else _scores(run)[0]
    remedy = f"more steps, {_next_bonus(run)}"
    if run.is_search and not len(scores):
        yield Finding("No reward was ever seen", "the search has no route", "more steps")
    elif not len(scores):
        yield Finding("No episode has ended", "so there is no score", "a lower --max-steps-per-episode")
    elif scores.min() == scores.max() <= 0 and not run.is_search:
        evidence = f"all {len(scores):,} episodes scored {scores[0]:g}"
        can_search = run.config.uses("search_steps") and not run.config.restarts
        yield Finding("No reward was ever seen", evidence, remedy + ", or --search-steps" * can_search)


def _dead_bonus(run: RunRecord) -> Iterator[Finding]:
    if not _quarter(run, "int_coeff") > 0:
        return
    scaled, late = _series(run, "bonus/scaled"), _quarter(run, "bonus/scaled")
    if _quarter(run, "bonus/std") <= 1e-6 * abs(_quarter(run, "bonus/raw")):
        evidence = f"it pays {_quarter(run, 'bonus/raw'):.3g} at every step"
        yield Finding("The bonus has died", evidence, "another --bonus, and check that observations differ")
    elif len(scaled) and 0 <= late < _DEAD_SHARE * scaled.max() and run.config.bonus_scale_memory > 0.9:
        evidence = (
            f"bonus/scaled has fallen from {scaled.max():.3g} to {late:.3g}, as early errors set its scale"
        )
        yield Finding("The bonus has died", evidence, "--bonus-scale-memory 0.5")


def _drowning(run: RunRecord) -> Iterator[Finding]:
    """A value loss is half the mean square of its stream's advantages or TD errors."""
    intrinsic = _quarter(run, "int_coeff") * math.sqrt(_quarter(run, "loss/value_int"))
    extrinsic = run.config.ext_coeff * math.sqrt(_quarter(run, "loss/value_ext"))
    if _has_rewards(run) and intrinsic > _DROWNING_RATIO * extrinsic > 0:
        evidence = f"rewards are found, but its advantages are {intrinsic / extrinsic:,.0f} times theirs"
        yield Finding(
            "The bonus drowns the reward", evidence, "a lower --int-coeff, or --int-coeff-fade 0.75"
        )


def _collapsed_entropy(run: RunRecord) -> Iterator[Finding]:
    entropies, late = _series(run, "policy/entropy"), _quarter(run, "policy/entropy")
    if len(entropies) and late < _COLLAPSED_SHARE * max(entropies.max(), math.log(2)):
        evidence = f"policy/entropy is {late:.2g} nats, and the score has not risen"
        yield Finding(
            "The entropy has collapsed", evidence, "a higher --ppo-entropy-coeff or a lower --learning-rate"
        )


def _useless_values(run: RunRecord) -> Iterator[Finding]:
    """Before there are rewards, the extrinsic one has nothing to explain."""
    has_rewards = run.config.ext_coeff > 0 and _has_rewards(run)
    name = f"value/explained_variance_{'ext' if has_rewards else 'int'}"
    if (has_rewards or _quarter(run, "int_coeff") > 0) and (late := _quarter(run, name)) < _LEAST_EXPLAINED:
        remedy = _any_of(
            run, "another --learning-rate", "--scale-rewards", "--recurrent if observations hide the state"
        )
        yield Finding(
            "The value function explains nothing", f"{name} is {late:.2g}, where 1 is perfect", remedy
        )


def _stalled_coverage(run: RunRecord) -> Iterator[Finding]:
    name = "coverage/positions" if "coverage/positions" in run.metrics else "coverage/states"
    if len(counts := run.metrics.get(name, np.zeros(0))) and counts[-1] <= (1 + _LEAST_GROWTH) * (
        half := counts[len(counts) // 2]
    ):
        evidence = f"{name} went from {half:,.0f} to {counts[-1]:,.0f} in the second half of the run"
        remedy = _any_of(run, _next_bonus(run), *["a higher --int-coeff"] * (run.config.bonus != "none"))
        yield Finding("Coverage has stalled", evidence, f"{remedy}, unless that is all there is")


def _waiting(run: RunRecord) -> Iterator[Finding]:
    """A3C and the search log no time/waiting_seconds."""
    playing, acting, waiting = (
        _quarter(run, f"time/{name}_seconds") for name in ("environments", "inference", "waiting")
    )
    total, has_replay = playing + acting + waiting, run.config.uses("replay_size")
    if playing > _WAITING_SHARE * total:
        evidence = f"the environments take {playing / total:.0%} of the time"
        yield Finding(
            "The learner mostly waits", evidence, "more cores and --env-processes, or a faster environment"
        )
    elif waiting > _WAITING_SHARE * total and not has_replay:  # whose gradient steps should take the time
        remedy = _any_of(run, "a larger --batch-size", "fewer --ppo-passes", "more --threads", "a GPU")
        yield Finding("The workers mostly wait", f"learning takes {waiting / total:.0%} of the time", remedy)
