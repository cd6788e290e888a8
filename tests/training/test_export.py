"""An exported policy, and a loaded one on a batch, act as the loaded policy does in each environment."""

import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.vector.utils import concatenate, create_empty_array, iterate

import rnd
from rnd.environments.observations import leaves
from rnd.training.commands.export import export
from rnd.util.errors import BadInput
from tests.runs import GAME, SMALL, newest, rewrite, train, under

ENVS, STEPS = 3, 9
SHOWS = SMALL | {"env_name": "tests.tricky:Shows", "num_epochs": 1, "hidden_size": 16, "frame_stack": 1}
SHOWS |= {"image_height": 36, "image_width": 40}


def showing(sees="numbers", does="choice", **changes):
    return SHOWS | {"env_kwargs": {"sees": sees, "does": does}} | changes


CASES = {
    "plain": showing(),
    "recurrent and continuous": showing("mixed", "box", recurrent=True, frame_stack=3),
    "masked": showing("mixed", "several", use_action_masks=True, normalize_images=True),
    "components": showing(does="many", use_action_masks=True, recurrent=True, recurrent_cell="lstm"),
    "dqn": under("dqn", showing(frame_stack=2)),
    "r2d2": under("r2d2", showing(), recurrent=True),
    "atari": GAME | {"num_epochs": 1, "encoder": "foreground"},
    "grid": showing("grid", encoder="grid"),
}


def decisive(settings):
    """A run whose weights are large enough for every input to change its actions."""

    def spread(checkpoint):
        for name, weight in checkpoint["state"]["learner"]["policy"].items():
            if "weight" in name and weight.dim() > 1:
                weight.normal_(
                    0, 2 * weight[0].numel() ** -0.5, generator=torch.Generator().manual_seed(len(name))
                )

    rewrite(newest(folder := train(settings)), spread)
    return folder


def made_up_steps(folder):
    """At each step, the arguments of a batch, and the actions that a policy for each environment took."""
    policies, rng = [rnd.load_policy(folder) for _ in range(ENVS)], np.random.default_rng(0)
    (env := policies[0].make_env()).observation_space.seed(0)
    for step in range(STEPS):
        seen = [env.observation_space.sample() for _ in range(ENVS)]
        starts, rewards = (step + np.arange(ENVS)) % 4 * step == 0, rng.normal(size=ENVS).astype("f")
        masks = (
            np.array([env.unwrapped.mask(rng) for _ in seen])
            if policies[0].codec.masks
            else np.ones((ENVS, 0))
        )
        for number in np.flatnonzero(starts):
            policies[number].reset()
        actions = [
            policy.act(own, True, reward, {"action_mask": mask})
            for policy, own, reward, mask in zip(policies, seen, rewards, masks, strict=True)
        ]
        batch = concatenate(env.observation_space, seen, create_empty_array(env.observation_space, ENVS))
        yield batch, starts, rewards, masks, np.array([flat(env.action_space, each) for each in actions])


def parts(space, value):
    for path, _ in leaves(space):
        part = value
        for key in path:
            part = part[key]
        yield path, part


def flat(space, action):
    return np.concatenate([np.ravel(part) for _, part in parts(space, action)])


@pytest.mark.parametrize("case", CASES)
def test_a_batch_gets_the_actions_of_its_environments(case):
    policy = rnd.load_policy(folder := decisive(CASES[case]))
    space = policy.make_env().action_space
    batched = gymnasium.vector.utils.batch_space(space, ENVS)
    for seen, starts, rewards, masks, expected in made_up_steps(folder):
        assert policy.values(seen, rewards, {"action_mask": masks}, starts).extrinsic.shape == (ENVS,)
        actions = policy.act(seen, True, rewards, {"action_mask": masks}, starts)
        assert actions in batched
        np.testing.assert_allclose(
            [flat(space, each) for each in iterate(batched, actions)], expected, atol=1e-4
        )


def as_function(file):
    if file.suffix == ".pt2":
        module = torch.export.load(file).module()
        return lambda given: [
            each.numpy()
            for each in torch.utils._pytree.tree_leaves(module(*map(torch.tensor, given.values())))
        ]
    import onnxruntime

    session = onnxruntime.InferenceSession(file)
    return lambda given: session.run(None, given)


@pytest.mark.parametrize(
    ("case", "name"),
    [
        pytest.param(case, name, marks=[pytest.mark.slow] * ((case, name) != ("plain", "a.pt2")))
        for case in CASES
        for name in ("a.pt2", "a.onnx")
    ],
)
def test_an_exported_policy_takes_the_greedy_actions(case, name):
    table = export(folder := decisive(CASES[case]), False, Path(name)).splitlines()
    inputs = {words[1]: words for words in map(str.split, table) if words[0] == "input"}
    act, space = as_function(Path(name)), rnd.load_policy(folder).make_env().observation_space
    state, taken = np.zeros((ENVS, int(inputs["state"][3].strip("]")) if "state" in inputs else 0), "f"), []
    for seen, starts, rewards, masks, expected in made_up_steps(folder):
        given = {"/".join(["observation", *map(str, path)]): part for path, part in parts(space, seen)}
        given |= {"action_mask": masks > 0, "reward": rewards, "state": state * ~starts[:, None]}
        outputs = act({name: given[name] for name in inputs})
        state = outputs.pop() if "state" in inputs else state
        taken.append(np.hstack([each.reshape(ENVS, -1) for each in outputs]))
        np.testing.assert_allclose(taken[-1], expected, atol=0.02)  # a resized pixel may round the other way
    assert len(np.unique(np.concatenate(taken), axis=0)) > 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "script"),
    [
        ("a.onnx", "onnxruntime.InferenceSession('a.onnx').run(None, {'observation': x.numpy()})[0]"),
        ("a.pt2", "torch.export.load('a.pt2').module()(x)"),
    ],
)
def test_it_needs_nothing_of_this_package(name, script):
    export(folder := decisive(CASES["plain"]), False, Path(name))
    start = "import sys, onnxruntime, torch; sys.modules['rnd'] = None; x = torch.ones(1, 3)"
    printed = subprocess.check_output([sys.executable, "-c", f"{start}; print({script}.item())"], text=True)
    assert int(printed) == rnd.load_policy(folder).act(np.ones(3), greedy=True)


def test_another_size_of_batch_needs_a_reset_where_the_policy_remembers():
    (policy := rnd.load_policy(train(showing(recurrent=True)))).act(np.zeros(3))
    with pytest.raises(ValueError, match="call reset"):
        policy.act(np.zeros((2, 3)))
    policy.reset()
    assert policy.act(torch.zeros(2, 3)).size() == (2,)


def test_a_file_of_another_kind_is_refused():
    with pytest.raises(BadInput, match=r"end in \.onnx or \.pt2"):
        export(Path("run"), False, Path("policy.pt"))
