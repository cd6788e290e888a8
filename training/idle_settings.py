"""Remarks at a start: on settings that have no effect, and on a preset that would suit better."""

from collections.abc import Iterator
from dataclasses import replace

from rnd.environments import montezuma
from rnd.environments.atari_ids import find_rom
from rnd.environments.contract import EnvSpec
from rnd.training.settings import DEFAULT_PRESET, Request
from rnd.util.config.schema import Config, key_of

_ATARI = (
    "use_sticky_action",
    "sticky_action_prob",
    "frame_skip",
    "noop_starts",
    "clock",
    "closeup",
    "terminal_on_life_loss",
)
_IMAGE = ("image_height", "image_width", "normalize_images")
_BONUS = (
    *("bonus_options", "bonus_size", "bonus_outputs", "bonus_limit", "bonus_scale_memory", "center_bonus"),
    *("int_coeff", "int_coeff_fade", "int_reward_discount", "rnd_update_proportion"),
)


def remark_on_idle_settings(request: Request, config: Config, spec: EnvSpec) -> Iterator[str]:
    """A file often lists every key, so there only a changed setting of the environment gets a remark."""
    by_epsilon, is_atari, default = config.exploration == "epsilon", find_rom(config.env_name), Config()
    changed = [
        name for name in (*_ATARI, *_IMAGE) if request.file.get(name) not in (None, getattr(default, name))
    ]
    rules = [
        (is_atari, f"on {config.env_name}, which is no Atari game", _ATARI),
        (spec.has_image, f"on {config.env_name}, which has no image", _IMAGE),
        (config.use_sticky_action or not is_atari, "without UseStickyAction", ["sticky_action_prob"]),
        (config.bonus != "none", "without a Bonus", _BONUS),
        (spec.agents, f"on {config.env_name}, which is no PettingZoo environment", ["share_policy"]),
        (spec.position_keys, f"on {config.env_name}, which is no Gymnasium environment", ["position_keys"]),
        (config.restarts, "without SearchSteps or Demonstrations", ["waypoints"]),
        (config.search_steps or config.algorithm == "search", "without SearchSteps", ["archive_size"]),
        (config.recurrent, "without Recurrent", ["recurrent_cell"]),
        (config.policy_lag, "without PolicyLag 1", ["lag_correction"]),
        (by_epsilon, "without Exploration epsilon", ["epsilon_start", "epsilon_end", "epsilon_steps"]),
        (not by_epsilon, "without Exploration td or variance", ["sigma_coeff"]),
        (config.eval_every_steps, "without EvalEverySteps", ["eval_episodes", "eval_frames", "eval_greedy"]),
    ]
    asked = {name for name, value in request.flags.items() if value is not None}
    asked.update(filter(config.uses, changed))
    for is_met, reason, names in rules:
        if not is_met and (keys := [key_of(name) for name in names if name in asked]):
            yield f"{', '.join(keys)} {'have' if keys[1:] else 'has'} no effect {reason}"
    for name in (name for name, value in request.flags.items() if isinstance(value, dict | list)):
        others = {other: value for other, value in request.flags.items() if other != name}
        replaced = getattr(replace(request, flags=others).on_preset(), name)
        if lost := [each for each in replaced if each not in request.flags[name]]:
            owner = "file" if name in request.file else "preset"
            yield f"the {key_of(name)} of the flags replace those of the {owner}, which leaves out {lost}"


def suggest_a_preset(request: Request, config: Config, spec: EnvSpec, learns_on: str) -> Iterator[str]:
    if request.preset != DEFAULT_PRESET or config.state_dict is not None or not config.uses("frame_stack"):
        return
    if spec.has_image and not find_rom(config.env_name):
        yield "the default settings are for Atari; try --preset pixels"
    elif spec.has_image and learns_on == "cpu":
        better = "montezuma-fast" if find_rom(config.env_name) == montezuma.ROM else "montezuma-cpu"
        yield f"the default preset is sized for an accelerator; on a CPU, try --preset {better}"
    elif not spec.has_image and config.frame_stack > 1:
        better = "--preset continuous" if spec.continuous else "--preset vector or --preset minigrid"
        yield f"the default settings are for Atari; try {better}"
