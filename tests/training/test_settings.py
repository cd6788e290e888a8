"""Settings that depend on each other."""

import pytest

from rnd.environments.contract import EnvSpec
from rnd.training.idle_settings import remark_on_idle_settings
from rnd.training.runs.identity import default_folder
from rnd.training.settings import Request, stored_config
from rnd.util.config.layers import entries_of
from rnd.util.config.schema import Config


def final(preset=None, file=None, **flags):
    request = Request.read(preset, entries_of(file or {}, "a file"), entries_of(flags, "a flag"))
    return request.finalize(request.on_preset())


def remarks(file=None, part="image", **flags):
    request = Request.read(None, entries_of(file or {}, "a file"), entries_of(flags, "a flag"))
    return "; ".join(remark_on_idle_settings(request, request.on_preset(), EnvSpec({part: (1,)}, 2, 1)))


def test_the_bonus_alone_does_not_fade(capsys):
    assert final("vector").int_coeff_fade == 0.75
    assert final("vector", ext_coeff=0).int_coeff_fade is None
    assert "IntCoeffFade is left out" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("flags", "switch", "message"),
    [
        ({"recurrent_cell": "lstm"}, {"recurrent": True}, "RecurrentCell has no effect without Recurrent"),
        ({"lag_correction": False}, {"policy_lag": 1}, "without PolicyLag 1"),
        ({"algorithm": "dqn", "sigma_coeff": 1}, {"exploration": "td"}, "without Exploration td or variance"),
        (
            {"frame_skip": 8, "env_name": "CartPole-v1"},
            {"env_name": "Pong"},
            "FrameSkip has no effect on Cart",
        ),
        ({"image_width": 50, "part": "vector"}, {"part": "image"}, "which has no image"),
        ({"int_coeff": 3, "bonus": "none"}, {"bonus": "rnd"}, "IntCoeff has no effect without a Bonus"),
        ({"eval_episodes": 3}, {"eval_every_steps": 9}, "EvalEpisodes has no effect without EvalEverySteps"),
    ],
)
def test_a_flag_that_is_switched_off_gets_a_note(flags, switch, message):
    assert remarks(**flags | switch) == ""
    assert message in remarks(**flags)


def test_in_a_file_only_a_changed_atari_setting_gets_one():
    file = {"EnvName": "CartPole-v1", "UseStickyAction": True, "FrameSkip": 8, "StickyActionProb": 0.9}
    assert remarks(file).startswith("StickyActionProb, FrameSkip have no effect on CartPole-v1")


def test_a_later_layers_episodes_win_over_frames():
    assert final(file={"EvalFrames": 1000}, eval_episodes=3).eval_frames is None
    assert final(file={"EvalFrames": 1000, "EvalEpisodes": 3}).eval_frames == 1000


def test_both_ways_to_say_no_clipping_are_one_run():
    assert default_folder(final(clip_grad_norm=0)) == default_folder(final(clip_grad_norm="none"))


def test_a_checkpoint_does_not_pass_on_a_debuggers_setting():
    stored = stored_config(Config(in_process=True, threads=3).as_keys())
    assert (stored.in_process, stored.threads) == (False, 3)
