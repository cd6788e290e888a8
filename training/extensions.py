"""From the settings Bonus and Encoder to a module: one of ours, or a researcher's `module:Class`."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from numbers import Integral
from typing import Any

import torch

from rnd.arguments import as_arguments
from rnd.bonus import (
    Bonus,
    CountBonus,
    E3BBonus,
    E3BRNDBonus,
    ForegroundBonus,
    ICMBonus,
    NovelDBonus,
    RNDBonus,
    SNDBonus,
)
from rnd.environments.atari_ids import find_rom
from rnd.environments.contract import EnvSpec
from rnd.environments.player import CLOSEUP_ROWS
from rnd.environments.user_modules import describe_error, import_user_class
from rnd.networks.encoders import Encoder, GridEncoder, ImpalaEncoder, MLPEncoder, NatureEncoder
from rnd.networks.foreground import ForegroundEncoder
from rnd.spec import ExtensionError, Grid, Spec
from rnd.util.config.schema import Config
from rnd.util.config.values import read_class_name
from rnd.util.errors import BadInput

BONUSES: dict[str, type[Bonus]] = {
    "rnd": RNDBonus,
    "snd": SNDBonus,
    "noveld": NovelDBonus,
    "e3b": E3BBonus,
    "e3b-rnd": E3BRNDBonus,
    "icm": ICMBonus,
    "count": CountBonus,
    "foreground": ForegroundBonus,
}
ENCODERS: dict[str, type[Encoder]] = {
    "auto": NatureEncoder,
    "impala": ImpalaEncoder,
    "grid": GridEncoder,
    "mlp": MLPEncoder,
    "foreground": ForegroundEncoder,
}


def encoder_class(config: Config) -> Any:
    with as_bad_input(f"Encoder {config.encoder}"):
        return ENCODERS.get(config.encoder) or import_user_class(config.encoder, Encoder, "rnd.Encoder")


def build_encoder(config: Config, spec: EnvSpec) -> Encoder:
    with as_bad_input(f"Encoder {config.encoder}"):
        seen = public_spec(config, spec, config.num_workers)
        encoder = _build(
            encoder_class(config), config.encoder in ENCODERS, seen, as_arguments(config.encoder_options)
        )
        if not isinstance(features := getattr(encoder, "features", None), Integral) or int(features) < 1:
            raise ExtensionError(
                f"its __init__ must set self.features to a positive int, not {features!r:.60}"
            )
        encoder.features = int(features)
        return encoder


def build_bonus(config: Config, spec: EnvSpec, num_envs: int) -> Bonus | None:
    if config.bonus == "none":
        return None
    with as_bad_input(f"Bonus {config.bonus}"):
        return make_bonus(
            config.bonus, public_spec(config, spec, num_envs), as_arguments(config.bonus_options)
        )


def make_bonus(bonus: object, spec: Spec, options: Mapping[str, Any]) -> Bonus:
    """From a name as the setting takes it, or from the class itself."""
    built = _build(kind := _bonus_class(bonus), kind in BONUSES.values(), spec, options)
    if isinstance(built, RNDBonus) and options.keys() & {"discount", "scale_memory"}:
        raise ExtensionError(
            "its rewards are scaled for it, so discount and scale_memory have no effect. In a run, set "
            "IntRewardDiscount or BonusScaleMemory"
        )
    return built


def _bonus_class(bonus: object) -> Any:
    if isinstance(bonus, type) and issubclass(bonus, Bonus):
        return bonus
    if not isinstance(bonus, str):
        raise ExtensionError("expected a name, or a subclass of rnd.Bonus and not an instance of one")
    name = read_class_name(bonus, tuple(BONUSES))
    return BONUSES.get(name) or import_user_class(name, Bonus, "rnd.Bonus")


@contextmanager
def as_bad_input(name: str) -> Iterator[None]:
    """Turn any error into one message that begins with `name`."""
    try:
        yield
    except (BadInput, ExtensionError) as error:
        raise BadInput(f"{name}: {str(error).removeprefix(f'{name}: ')}") from error
    except Exception as error:
        raise BadInput(f"{name}: {describe_error(error)}") from error


def _build(kind: Any, is_ours: bool, spec: Spec, options: Mapping[str, Any]) -> Any:
    if is_ours and not isinstance(switch := options.get("convolutions", True), bool):
        raise ExtensionError(f"convolutions must be true or false, without quotes, not {switch!r:.60}")
    # The RAM estimate builds networks on the meta device, which a researcher's code need not support.
    with nullcontext() if is_ours else torch.device("cpu"):
        module = kind(spec, **options)
    if not hasattr(module, "_parameters"):
        raise ExtensionError("its __init__ must call super().__init__()")
    return module


def public_spec(config: Config, spec: EnvSpec, num_envs: int) -> Spec:
    grids = tuple(Grid(*grid) for grid in spec.grids)
    sizes = (config.bonus_size, config.bonus_outputs)
    panel_rows = CLOSEUP_ROWS if config.closeup else int(config.clock)  # a clock is drawn over the last row
    return Spec(
        dict(spec.shapes),
        spec.actions,
        config.frame_stack,
        num_envs,
        config.normalize_images,
        grids,
        *sizes,
        spec.continuous,
        spec.components,
        panel_rows if find_rom(config.env_name) else 0,
    )
