"""From format 1, which releases 0.1 and 0.2 wrote, to format 2. No other code knows that format 1 existed."""

import json
import math
import re
from typing import Any

from rnd.util.machine import available_cores

State = dict[str, Any]
_RETIRED_SETTING = "XLACacheDir"
_POLICY_KEYS = {
    "convolutions.": "encoder.convolutions.",
    "image_standardiser.": "encoder.preprocessor.standardizers.image.",
    "standardiser.": "encoder.preprocessor.standardizers.vector.",
}


def migrate_settings_file(text: str) -> str:
    """Of a config.yaml that a run of format 1 wrote, wherever it lies now. Any other text stays as it is."""
    if "\nStateDict: null\n" not in text:
        return text
    text = re.sub(rf"(?m)^{_RETIRED_SETTING}:.*", "", text)
    # Its options were JSON, which escapes an emoji in two halves that YAML refuses.
    halves = r"\\\\|(\\ud[89ab]..\\ud[c-f]..)"
    return re.sub(halves, lambda match: json.loads(f'"{match[1]}"') if match[1] else match[0], text)


def migrate(checkpoint: State) -> State:
    """It changes and returns a checkpoint of format 1."""
    settings, state = checkpoint["settings"], checkpoint["state"]
    settings.pop(_RETIRED_SETTING, None)
    # Release 0.1 recorded none of these.
    processes = settings["NumWorkers"] if settings.get("Algorithm") == "a3c" else settings.get("EnvProcesses")
    guess = math.ceil(settings["NumWorkers"] / (processes or available_cores()))
    checkpoint = {"versions": {}, "registration": None, "envs_per_process": guess} | checkpoint
    _migrate_spaces(checkpoint["environment"])
    _migrate_learner(state["learner"], by_agent="agents" in checkpoint["environment"])
    _rename(state, commons="shared_parameters")
    if "runner" in state:
        _rename(state["runner"]["lead"], memory="hidden_states")
    return checkpoint


def _migrate_spaces(spaces: State) -> None:
    """A key that is missing now means that it is unknown, as the `choices` are in release 0.1."""
    for own in [own for _, own in spaces.get("agents", ())] or [spaces]:
        own.update({"continuous": False, "components": []} | own)


def _migrate_learner(learner: State, by_agent: bool) -> None:
    _rename(learner, optimiser="optimizer")
    if "policy" not in learner:  # a search
        return
    if "trained" not in learner:  # release 0.1 froze RND's target network, and nothing else
        keys = [key for module in ("policy", "bonus") for key in learner.get(module, ())]
        parameters = [key for key in keys if re.search(r"\.(weight|bias)\w*$", key)]
        learner["trained"] = [not key.startswith("target.") for key in parameters]
    elif by_agent:
        learner["trained"] = {agent: flags.tolist() for agent, flags in learner["trained"].items()}
    else:
        learner["trained"] = learner["trained"].tolist()
    for name in learner.keys() & {"policy", "target", "played"}:
        for weights in learner[name].values() if by_agent else [learner[name]]:
            for old, new in _POLICY_KEYS.items():
                _rename(
                    weights, **{key: new + key.removeprefix(old) for key in weights if key.startswith(old)}
                )


def _rename(state: State, /, **names: str) -> None:
    for old in [old for old in names if old in state]:
        state[names[old]] = state.pop(old)
