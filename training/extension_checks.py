"""Trying the encoder and the bonus on made-up steps, so that a mistake is one message before training starts.

The trials use instances of their own, on the CPU.
"""

import io
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from rnd.agents.hogwild import private_state
from rnd.bonus import Bonus, Transitions
from rnd.bonus.base import environment_keys
from rnd.bonus.intrinsic import raw_rewards
from rnd.environments.contract import EnvSpec
from rnd.environments.frames import PART_DTYPES
from rnd.execution.device_rollout import DeviceRollout
from rnd.execution.executor import Executor
from rnd.networks.encoders import Encoder, Preprocessor
from rnd.rollout import Steps
from rnd.spec import ExtensionError
from rnd.training.collect.actor import random_actions
from rnd.training.extensions import as_bad_input, build_bonus, build_encoder
from rnd.training.runs.algorithm import Algorithm
from rnd.util.checkpoints import copy_to_host, non_finite
from rnd.util.config.schema import Config
from rnd.util.console import note, warn
from rnd.weights import weights_of

_MOST_STEPS, _MOST_ENVS, _SAMPLES = 256, 4, 32
_OUR_LOSSES = ("policy", "value_ext", "value_int", "sigma", "imitation_policy", "imitation_value", "cloning")
_KEEP_STATE = "Keep it in a parameter or a buffer, or return it from get_extra_state"


def check_extensions(config: Config, spec: EnvSpec, algorithm: Algorithm) -> None:
    """Raises BadInput. The default encoder and RND at their default options need no trial."""
    if config.encoder != "auto" or config.encoder_options:
        with as_bad_input(f"Encoder {config.encoder}"):
            _try_encoder(config, spec)
    if config.bonus != "none" and (config.bonus != "rnd" or config.bonus_options):
        with as_bad_input(f"Bonus {config.bonus}"):
            _try_bonus(config, spec, algorithm)


def _try_encoder(config: Config, spec: EnvSpec) -> None:
    encoder, twin = build_encoder(config, spec), build_encoder(config, spec)
    if type(encoder).forward is Encoder.forward:
        raise ExtensionError("it must define forward(self, stacks)")
    _refuse_lazy_layers(encoder)
    stacks, before = _random_frames(spec, (_SAMPLES, config.frame_stack), seed=0), _saved(encoder)

    def encode(network: Encoder, rows: Any = slice(None)) -> Tensor:
        return network({name: part[rows].clone() for name, part in stacks.items()})

    features = encode(encoder)
    if not isinstance(features, Tensor) or features.shape != (_SAMPLES, encoder.features):
        found = (
            f"the shape {list(features.shape)}" if isinstance(features, Tensor) else type(features).__name__
        )
        raise ExtensionError(
            f"forward must return [B, self.features], here {[_SAMPLES, encoder.features]}, "
            f"and returned {found}"
        )
    if features.dtype != torch.float32:
        raise ExtensionError(f"forward must return float32, and returned {features.dtype}")
    why = "so the actor and the learner would disagree about the policy"
    if not _close(encode(encoder), features):
        raise ExtensionError(
            f"its output varies between calls, as with dropout, {why}. Remove the randomness"
        )
    if not _close(encode(encoder, [1, 0]), features[[1, 0]]) or not _close(_saved(encoder), before):
        raise ExtensionError(
            f"it uses the statistics of a batch or changes its state, as BatchNorm does in training mode, "
            f"{why}. Use LayerNorm, GroupNorm or rnd.Preprocessor, or call .eval() on pretrained layers"
        )
    twin.load_state_dict(before)
    if not _close(encode(twin), features):
        raise ExtensionError(f"its output depends on something that is not in its state_dict. {_KEEP_STATE}")
    if any(
        (weight.float().to(weight.dtype) != weight).any()
        for weight in weights_of(encoder)
        if not weight.is_floating_point()
    ):
        raise ExtensionError(
            "the actor receives its buffers as float32, so their integers must stay below 2^24"
        )
    scaled = [
        name for own in encoder.modules() if isinstance(own, Preprocessor) for name in own.standardizers
    ]
    if config.normalize_images and spec.has_image and "image" not in scaled:
        note(f"NormalizeImages has no effect on Encoder {config.encoder}: no rnd.Preprocessor applies it")


def _try_bonus(config: Config, spec: EnvSpec, algorithm: Algorithm) -> None:
    steps = min(config.rollout_steps, _MOST_STEPS)
    envs = 1 if algorithm.process_per_env else min(config.num_workers, _MOST_ENVS)
    bonus, twin, single = (build_bonus(config, spec, count) for count in (envs, envs, 1))
    assert bonus is not None
    assert twin is not None
    assert single is not None
    if type(bonus).rewards is Bonus.rewards:
        raise ExtensionError("it must define rewards(self, transitions)")
    _refuse_lazy_layers(bonus)
    rollout, later = (_random_rollout(spec, steps, envs, seed) for seed in (0, 1))
    transitions = Transitions(rollout, rollout.samples(), {})
    bonus.update_statistics(rollout.next_frames())
    before = _saved(bonus)
    raw_rewards(bonus, transitions)
    if bonus.stateless_rewards and not _close(_saved(bonus), before):
        raise ExtensionError("it declares stateless_rewards, but rewards changes its state")
    if algorithm.replays and not bonus.stateless_rewards:  # its losses then find nothing to recall
        transitions = Transitions(rollout, rollout.samples(), {})
    _try_losses(bonus, transitions.select(torch.arange(_SAMPLES) % (steps * envs)))

    twin.load_state_dict(state := _saved(bonus))
    try:
        single.load_state_dict(state)
    except RuntimeError as error:
        raise ExtensionError(
            "name the buffers whose size follows spec.num_envs in environment_state: "
            + " ".join(str(error).split())
        ) from error
    again = []
    for instance in (bonus, twin):
        torch.manual_seed(0)
        again.append(
            [raw_rewards(instance, Transitions(seen, seen.samples(), {})) for seen in (rollout, later)]
        )
    if not _close(*again):
        warn(
            f"Bonus {config.bonus} has state that a checkpoint lacks, so a resume will lose it. {_KEEP_STATE}"
        )
    episodic = environment_keys(bonus)
    shared = [key for key in private_state(bonus) if key not in episodic]
    if algorithm.process_per_env and (
        changed := [key for key in shared if not _close(state[key], before[key])]
    ):
        note(f"the workers share the bonus's parameters, but each has its own {', '.join(changed)}")


def _try_losses(bonus: Bonus, batch: Transitions) -> None:
    losses = bonus.losses(batch)
    if not isinstance(losses, Mapping):
        raise ExtensionError(
            f"losses must return a dict of scalars by name, and returned {type(losses).__name__}"
        )
    for name, loss in losses.items():
        if not isinstance(loss, Tensor) or loss.dim():
            found = (
                f"has the shape {list(loss.shape)}"
                if isinstance(loss, Tensor)
                else f"is a {type(loss).__name__}"
            )
            raise ExtensionError(f"each of its losses must be a scalar tensor, and {name!r} {found}")
        if name in _OUR_LOSSES:
            raise ExtensionError(f"loss/{name} is a metric of the learner; give its loss another name")
    if trainable := [loss for loss in losses.values() if loss.requires_grad]:
        torch.autograd.backward(trainable)


def _refuse_lazy_layers(network: nn.Module) -> None:
    if any(nn.parameter.is_lazy(weight) for weight in weights_of(network)):
        raise ExtensionError(
            "its lazy layers have no size yet. Size them from `spec`, or run one batch at the end of __init__"
        )


def _saved(network: nn.Module) -> dict[str, Any]:
    """Its state as it comes back from a checkpoint."""
    if place := next(non_finite(network.state_dict(), "its state_dict"), None):
        raise ExtensionError(
            f"{place} holds NaN or infinity, which no checkpoint may. Use a large finite number, or "
            "register a constant with persistent=False"
        )
    buffer = io.BytesIO()
    try:
        torch.save(copy_to_host(dict(network.state_dict())), buffer)
        return torch.load(io.BytesIO(buffer.getvalue()), weights_only=True)
    except Exception as error:
        raise ExtensionError(
            "its state_dict must hold only tensors, numbers, strings, lists, dicts and Counters, since "
            "checkpoints load with weights_only=True"
        ) from error


def _close(ours: Any, theirs: Any) -> bool:
    if isinstance(ours, dict) and isinstance(theirs, dict):
        return ours.keys() == theirs.keys() and all(_close(ours[key], theirs[key]) for key in ours)
    if isinstance(ours, list | tuple) and isinstance(theirs, list | tuple):
        return len(ours) == len(theirs) and all(map(_close, ours, theirs))
    if isinstance(ours, Tensor) and isinstance(theirs, Tensor):
        if ours.shape != theirs.shape or not ours.numel():
            return ours.shape == theirs.shape
        tolerance = 1e-4 * ours.double().nan_to_num().abs().max().item() if ours.is_floating_point() else 0
        return torch.allclose(ours.double(), theirs.double(), rtol=0, atol=tolerance, equal_nan=True)
    return bool(ours == theirs)


def _random_frames(spec: EnvSpec, leading: tuple[int, ...], seed: int) -> dict[str, Tensor]:
    """Vectors of zeros and ones, which suit one-hot parts and symbols as well as plain numbers."""
    generator, highest = torch.Generator().manual_seed(seed), {"image": 255, "vector": 1}
    return {
        name: torch.randint(
            highest[name] + 1,
            (*leading, *shape),
            generator=generator,
            dtype=getattr(torch, PART_DTYPES[name]),
        )
        for name, shape in spec.shapes.items()
    }


def _random_rollout(spec: EnvSpec, steps: int, envs: int, seed: int) -> DeviceRollout:
    shape = torch.Size((steps, envs, *spec.action_shape))
    rollout = Steps(
        frames=_random_frames(spec, (steps + 1, envs), seed),
        ages=torch.arange(steps + 1).unsqueeze(1).repeat(1, envs),
        hidden_states=torch.zeros(steps + 1, envs, 0),
        actions=random_actions(spec, torch.linspace(0, 0.999, shape.numel()).view(shape)),
        rewards=torch.zeros(steps, envs),
        terminated=torch.zeros(steps, envs, dtype=torch.bool),
    )
    return DeviceRollout(rollout, Executor(torch.device("cpu"), microbatch_size=256))
