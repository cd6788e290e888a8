"""What a user gives arrives intact, or is refused with the cause."""

import enum
import json
from collections import defaultdict, namedtuple
from pathlib import Path

import numpy as np
import pytest
import torch

import rnd
from rnd.arguments import as_arguments
from rnd.environments.contract import EnvSpec
from rnd.launcher import portable
from rnd.training.commands.arguments import make_parser
from rnd.training.idle_settings import remark_on_idle_settings
from rnd.training.settings import Request
from rnd.util.config.files import as_text, read_file
from rnd.util.config.layers import entries_of
from rnd.util.errors import BadInput


def from_flags(*flags):
    options = make_parser().parse_args(["train", *flags])
    return Request.read(options.preset, flags=list(options.settings.values())).on_preset()


def from_file(text):
    Path("a.yaml").write_text(text)
    return Request.read(None, read_file(Path("a.yaml"))).on_preset()


@pytest.mark.parametrize(
    "value",
    [
        {(1, 2), (0, 5)},
        {0: 1.0, (1, 2): "wall", "0": [(), None]},
        {"tuple": "no list", "array": 3},
        np.array([[1, 255]], np.uint8),
        np.array([0.1, np.inf], np.float32),
        np.array([True, False]),
        Path("maps/a.txt"),
        ["1e3", "none", "(1, 2)", "", float("nan"), 2**70, -0.0],
    ],
    ids=repr,
)
def test_a_value_survives_python_the_call_and_the_runs_own_file(value):
    sent = json.loads(json.dumps(portable({"x": value}, "env_kwargs")))
    config = Request.read(None, flags=entries_of({"env_kwargs": sent}, "a call")).on_preset()
    arrived = as_arguments(from_file(as_text(config.as_keys())).env_kwargs)["x"]
    assert repr(arrived) == repr(value) or (type(arrived) is set and arrived == value)


@pytest.mark.parametrize(
    "value",
    [
        *(
            kind("Mode", {"EASY": given}).EASY
            for kind, given in ((enum.Enum, 1), (enum.IntEnum, 1), (enum.StrEnum, "a"))
        ),
        lambda: 0,
        int,
        range(3),
        b"bytes",
        1j,
        frozenset([1]),
        defaultdict(int),
        namedtuple("Point", "x y")(1, 2),
        torch.zeros(2),
        np.zeros((0, 3)),
        np.array([None]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_any_other_value_is_refused_by_its_name(value):
    for call in (
        lambda: rnd.train(env_kwargs={"outer": {"inner": value}}),
        lambda: rnd.train({"BonusOptions": {"outer": {"inner": value}}}),
        lambda: rnd.train(env_wrappers=[{"a:B": {"outer": {"inner": value}}}]),
        lambda: rnd.sweep(out="out", vary={"env_kwargs": [{"outer": {"inner": value}}]}),
        lambda: rnd.evaluate("run", env_kwargs={"outer": {"inner": value}}),
    ):
        with pytest.raises(ValueError, match=r"\['outer'\]\['inner'\] is"):
            call()


def test_typed_text_gives_the_values_that_yaml_means():
    config = from_flags(
        "--env-kwargs", "{pay: {0: 1.0, '1': 2}, grid: {array: [1, 2], dtype: uint8}, url: a:b}"
    )
    assert repr(as_arguments(config.env_kwargs)) == repr(
        {"pay": {0: 1.0, "1": 2}, "grid": np.array([1, 2], np.uint8), "url": "a:b"}
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{walls: [(1, 2)]}", "would arrive as text"),
        ("size: (3, 3)", "would arrive as text"),
        ("{a: {b:1}}", "a space after the colon"),
        ("{a: {array: [300], dtype: uint8}}", "makes no value"),
        ("{a: {array: [0.5], dtype: int64}}", "cannot hold"),
    ],
)
def test_typed_text_that_would_change_is_refused(text, cause):
    with pytest.raises(BadInput, match=cause):
        from_flags("--env-kwargs", text)
    with pytest.raises(BadInput, match=f"line [12].*{cause}"):
        from_file(f"EnvKwargs:\n  {text}")


def test_repeated_options_add_up_and_of_any_other_flag_the_later_wins():
    config = from_flags(
        *("--env-wrappers=a:A", "--env-kwargs={x: 1, y: 1}", "--seed=1"),
        *("--env-wrappers=b:B", "--env-kwargs={y: 2}", "--seed=2", "--env-wrappers=a:A"),
    )
    assert (config.env_wrappers, config.env_kwargs, config.seed) == (
        ["a:A", "b:B", "a:A"],
        {"x": 1, "y": 2},
        2,
    )


def test_options_of_the_file_that_a_flag_drops_are_pointed_out():
    request = Request(file={"env_kwargs": {"a": 1, "b": 2}}, flags={"env_kwargs": {"b": 3}})
    (remark,) = remark_on_idle_settings(request, request.on_preset(), EnvSpec({"image": (1, 9, 9)}, 2, 1))
    assert "leaves out ['a']" in remark


@pytest.mark.parametrize(("encoder", "lost"), [("foreground", ["['by_scene']"]), ("impala", [])])
def test_so_are_those_of_the_preset_unless_they_were_for_another_class(encoder, lost):
    request = Request("montezuma-fast", flags={"encoder": encoder, "encoder_options": {"scenes": 8}})
    remarks = remark_on_idle_settings(request, request.on_preset(), EnvSpec({"image": (1, 9, 9)}, 2, 1))
    assert [remark.split()[-1] for remark in remarks] == lost


@pytest.mark.parametrize(
    "name", ["state-dict", "run-dir", "init-from", "env-kwargs", "total-steps", "preset"]
)
def test_an_empty_flag_is_not_an_absent_one(name):
    with pytest.raises(BadInput, match=r"cannot be empty|no preset ''"):
        from_flags(f"--{name}=")


def test_a_file_unsets_a_key_by_nothing_and_not_by_an_empty_text_or_variable(monkeypatch):
    monkeypatch.setenv("DISK", "")
    assert from_file("StateDict:\nEnvKwargs:\n").state_dict is None
    for line in ("StateDict: ''", "Bonus:", "InitFrom: $DISK/run"):
        with pytest.raises(BadInput, match=r"empty|not set"):
            from_file(line)
