import pytest

from rnd.agents.train_state import TrainState
from rnd.agents.trajectory_buffer import TrajectoryBuffer
from rnd.environments.contract import EnvSpec
from rnd.training.supervisor import estimate_ram
from rnd.util.config.schema import Config
from rnd.util.errors import BadInput, Stopped
from rnd.util.placement import place
from rnd.util.ranks import Rank
from rnd.util.signals import StopFlag
from tests.runs import GAME, TOY, assert_same_run, lines, load, newest, train, under

# Random play soon scores in this game.
SCORING = GAME | {
    "env_name": "Centipede",
    "rollout_steps": 40,
    "batch_size": 40,
    "max_steps_per_episode": 150,
    "self_imitation": 50,
}


@pytest.mark.parametrize(("algorithm", "lag"), [("ppo", 0), ("a2c", 1)])
@pytest.mark.slow
def test_it_resumes_exactly(algorithm, lag):
    settings = under(algorithm, SCORING, policy_lag=lag, scale_rewards=True, num_epochs=5)
    assert lines(train(settings, num_epochs=3))[-1]["imitation/steps"] > 0
    assert_same_run(train(settings), train(settings, run_dir="whole"))
    assert lines("run")[-1]["loss/imitation_policy"] > 0


@pytest.mark.slow
def test_a_stop_within_an_update_leaves_the_trajectories_as_they_were(monkeypatch):
    stop, steps, step = StopFlag(), [], TrainState.step

    def stop_within_the_fourth_update(*arguments, **options):
        steps.append(step(*arguments, **options))
        if len(steps) == 11:
            stop.request(15)
        return steps[-1]

    monkeypatch.setattr(TrainState, "step", stop_within_the_fourth_update)
    with pytest.raises(Stopped):
        train(SCORING, stop=stop)
    assert len(lines("run")) == 3
    assert_same_run(train(SCORING), train(SCORING, run_dir="whole"))


def test_a_branch_may_turn_it_on_and_off():
    assert "trajectories" not in load(newest(train(TOY, num_epochs=1)))["state"]["learner"]
    on = train({"state_dict": "run", "run_dir": "on", "self_imitation": 1, "num_epochs": 3})
    off = train({"state_dict": on, "run_dir": "off", "self_imitation": 0, "num_epochs": 4})
    assert [line.get("imitation/steps") for line in lines(off)] == [None, 21, 48, None]


def test_a_recurrent_policy_is_refused_and_the_bonus_alone_leaves_it_out(capsys):
    with pytest.raises(BadInput, match="does not work with Recurrent"):
        train(TOY, self_imitation=1, recurrent=True)
    assert "imitation/steps" not in lines(train(TOY, self_imitation=1, ext_coeff=0))[-1]
    assert "SelfImitation is left out" in capsys.readouterr().out


def test_the_estimate_counts_the_buffer():
    spec, config = EnvSpec({"image": (1, 84, 84)}, 18, 4), Config(optim_device="cpu", run_device="cpu")
    plain, imitating = (
        estimate_ram(config.replace(self_imitation=weight), spec, place(config, True, Rank()), 0)
        for weight in (0, 1)
    )
    held = sum(array.nbytes for array in TrajectoryBuffer(spec.shapes, 4, 128, 0.9).arrays.values())
    assert held < imitating - plain < 2.1 * held
