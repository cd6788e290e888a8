"""PPO with Random Network Distillation. `__all__` lists the public names."""

import importlib
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rnd.commands import evaluate, report, sweep, train
from rnd.spec import Spec
from rnd.version import __version__

if TYPE_CHECKING:
    from rnd.bonus import Bonus, RNDBonus, Transitions
    from rnd.networks.encoders import Encoder, Preprocessor
    from rnd.training.loading.loaded_policy import LoadedPolicy
    from rnd.training.wrapper.wrapper import BonusWrapper

__all__ = [
    "Bonus",
    "BonusWrapper",
    "Encoder",
    "Preprocessor",
    "RNDBonus",
    "Spec",
    "Transitions",
    "__version__",
    "evaluate",
    "load_policy",
    "report",
    "sweep",
    "train",
]
# These are imported on first use, so that `rnd.train` and the command line start without torch.
_MODULES = dict.fromkeys(["Bonus", "RNDBonus", "Transitions"], "rnd.bonus")
_MODULES |= dict.fromkeys(["Encoder", "Preprocessor"], "rnd.networks.encoders")
_MODULES |= {"BonusWrapper": "rnd.training.wrapper.wrapper"}


def load_policy(run_or_checkpoint: str | os.PathLike[str], best: bool = False) -> "LoadedPolicy | Any":
    """The policy of a checkpoint file, or of a run folder's newest or `best` checkpoint.

    For a PettingZoo environment it is a `LoadedAgents`, which takes and returns dicts by agent.

    Raises:
        ValueError: the checkpoint, its environment, or its bonus or encoder cannot be loaded.
    """
    from rnd.training.loading import loaded_policy

    return loaded_policy.load_policy(Path(run_or_checkpoint).expanduser(), best)


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return getattr(importlib.import_module(_MODULES[name]), name)
    raise AttributeError(f"module 'rnd' has no attribute {name!r}")
