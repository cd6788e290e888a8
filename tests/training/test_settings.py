"""Settings that depend on each other."""

import pytest

from training.runs.identity import default_folder
from training.settings import Request, stored_config
from util.config.layers import entries_of
from util.config.schema import Config


def final(preset=None, file=None, **flags):
    request = Request.read(preset, entries_of(file or {}, "a file"), entries_of(flags, "a flag"))
    return request.finalize(request.on_preset())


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
    ],
)
def test_a_flag_that_is_switched_off_gets_a_note(capsys, flags, switch, message):
    final(**flags, **switch)
    assert capsys.readouterr().out == ""
    final(**flags)
    assert message in capsys.readouterr().out


def test_a_later_layers_episodes_win_over_frames():
    assert final(file={"EvalFrames": 1000}, eval_episodes=3).eval_frames is None
    assert final(file={"EvalFrames": 1000, "EvalEpisodes": 3}).eval_frames == 1000


def test_both_ways_to_say_no_clipping_are_one_run():
    assert default_folder(final(clip_grad_norm=0)) == default_folder(final())


def test_a_checkpoint_does_not_pass_on_a_debuggers_setting():
    stored = stored_config(Config(in_process=True, threads=3).as_keys())
    assert (stored.in_process, stored.threads) == (False, 3)
