"""Coverage, the heat map, and the spread of the bonus."""

from pathlib import Path

import numpy as np
import pytest
import torch

from rnd.bonus.intrinsic import describe_bonuses
from rnd.training.algorithms.actor_critic import OnPolicyAgent
from rnd.training.coverage import count_distinct, hash_rows
from rnd.training.heat_map import MOST_CELLS, HeatMap
from rnd.training.report.command import write_report
from rnd.training.report.options import ReportOptions
from rnd.util.errors import BadInput
from tests.batches import MODES
from tests.runs import ALGORITHMS, GAME, SMALL, lines, load, newest, train, under

LADDER = SMALL | {"env_name": "tests.batches:Ladder", "position_keys": "[rung, clock/time]"}


@pytest.mark.parametrize("distinct", [0, 1, 30, 1000, 40_000, 500_000])
@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_the_estimate_is_within_3_percent_however_often_a_state_returns(distinct, dtype):
    """They differ in three places of a row that is otherwise constant."""
    rows, registers = np.full((distinct, 11), 7, dtype), np.zeros(1 << 14, np.uint8)
    rows[:, [3, 7, 10]] = np.column_stack(np.unravel_index(np.arange(distinct), (80, 80, 80)))
    counts = [count_distinct(registers, hash_rows([part])) for part in (rows[::2], rows, rows[::-1])]
    assert counts[1] == counts[2] == pytest.approx(distinct, rel=0.03)


def test_a_hash_is_of_all_parts_and_never_changes():
    """A checkpoint's registers would count every state again."""
    one, other = np.uint8([[1, 2]]), np.uint8([[2, 1]])
    assert len({hash_rows(parts).item() for parts in ([one, other], [other, one], [one, one], [one])}) == 4
    assert hash_rows([one]).item() == 8491926817431578204


def test_a_runs_count_is_that_of_the_frames_it_acted_on_through_a_resume(monkeypatch):
    seen, learn_from = set(), OnPolicyAgent.learn_from

    def keep(agent, rollout, *more):
        seen.update(frame.numpy().tobytes() for frame in rollout.frames["image"][3:-1].flatten(0, 1))
        return learn_from(agent, rollout, *more)

    monkeypatch.setattr(OnPolicyAgent, "learn_from", keep)
    for updates in (3, 9):
        last = lines(train(GAME, num_epochs=updates))[-1]
        assert last["coverage/states"] == pytest.approx(len(seen), rel=0.05)
    assert 20 < len(seen) < last["agent_steps"]
    assert last["coverage/positions"] == np.count_nonzero(np.load("run/map.npz")["visits"])


def test_a_rooms_picture_leaves_out_the_closeup():
    plain, beside = (
        np.load(train(GAME, num_epochs=1, closeup=closeup, run_dir=str(closeup)) / "map.npz")["pictures"][1]
        for closeup in (False, True)
    )
    assert plain.any()
    assert np.mean(plain == beside) > 0.9


def heat_map(folder):
    return HeatMap.of(load(newest(folder))["coverage"]["heat_map"])


@pytest.mark.parametrize(
    "settings",
    [
        *[under(algorithm, LADDER) for algorithm in ALGORITHMS],
        *[LADDER | {"env_name": "tests.batches:Ladders", "env_kwargs": {"mode": mode}} for mode in MODES],
    ],
)
def test_positions_are_those_that_info_gave(settings):
    last, (_, cells, sums) = lines(folder := train(settings))[-1], vars(heat_map(folder)).values()
    assert all(0 <= rung <= min(3, time) and 1 <= time <= 5 for _, rung, time in cells)
    assert last["coverage/positions"] == len(np.unique(cells[:, 1:], axis=0)) > 5
    if settings.get("env_kwargs") != {"mode": "NEXT_STEP"}:
        assert sums[:, 0].sum() == last["agent_steps"]
    ends = (cells[:, 1] == 3) | (cells[:, 2] == 5)
    assert sums[ends, 0].sum() == last["episode/count"]
    assert (sums[ends, 1:] == 0).all()
    assert (sums[~ends, 2] > 0).all()


def test_a_heat_map_keeps_its_size_and_every_visit():
    rng, whole, halves, points = np.random.default_rng(0), HeatMap(), [HeatMap(), HeatMap()], []
    for update in range(40):
        points.append(rng.normal((-3, 0.01, 5), (0.1 * 1.2**update, 0.001, 1), (500, 3)))
        for each in (whole, halves[update >= 20]):
            each.add(points[-1], 500 * update)
    assert (np.ptp(whole.cells, axis=0) < MOST_CELLS).all()
    assert (np.ptp(whole.cells, axis=0) >= MOST_CELLS // 2 - 1).all()
    everything = np.column_stack([np.arange(20_000) // 500 * 500, np.concatenate(points)])
    for cell, (visits, _, bonus) in list(zip(whole.cells, whole.sums, strict=True))[::50]:
        within = everything[(everything[:, :3] // whole.sizes == cell).all(1)]
        assert (visits, bonus) == pytest.approx((len(within), within[:, 3].sum()))
    np.testing.assert_allclose(halves[0].merge(halves[1]).sums, whole.sums)


def test_the_report_ranks_by_coverage_and_draws_the_heat_map():
    folder = train(LADDER, position_keys="rung")
    write_report([folder], Path("out"), ReportOptions(metric="coverage/positions"))
    assert ",4.0,4.0,,,coverage/positions" in Path("out/summary.csv").read_text()
    assert {"Ladder-positions-1.png", "Ladder-coverage.png"} <= {path.name for path in Path("out").iterdir()}


@pytest.mark.parametrize(("keys", "words"), [("[x, y]", "one is {'rung'"), ("a,b,c", "one or two keys")])
def test_keys_that_give_no_position_are_refused(keys, words):
    with pytest.raises(BadInput, match=words):
        train(LADDER, position_keys=keys)


def test_the_spread_of_the_bonus():
    figures = describe_bonuses(torch.tensor([[1.0, 1.0], [1.0, 9.0]]))
    assert figures == pytest.approx({"bonus/raw": 3, "bonus/std": 12**0.5, "bonus/max": 9})


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_run_without_any_reward_is_a_control(algorithm, capsys):
    assert lines(train(under(algorithm, LADDER), ext_coeff=0, bonus="none"))[-1]["coverage/positions"] > 5
    assert "can only be a control" in capsys.readouterr().out
