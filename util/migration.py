"""From format 1, which releases 0.1 and 0.2 wrote, to format 2. No other code knows that format 1 existed."""

import json
import math
import re
import zlib
from importlib import metadata
from typing import Any

from rnd.util.machine import available_cores

State = dict[str, Any]
_RETIRED_SETTING = "XLACacheDir"
_ALE_OF_RELEASE_0_1 = "0.12.1"
_ALE_TRUE, _ALE_FALSE = bytes.fromhex("b2fab1fa"), bytes.fromhex("d2bad1ba")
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
    # Release 0.1 recorded none of these, and 0.2 not the first two.
    processes = settings["NumWorkers"] if settings.get("Algorithm") == "a3c" else settings.get("EnvProcesses")
    guess = math.ceil(settings["NumWorkers"] / (processes or available_cores()))
    checkpoint = {
        "inputs": {},
        "coverage": {"states": None, "position_keys": None},
        "versions": {},
        "map": None,
        "registration": None,
        "envs_per_process": guess,
    } | checkpoint
    _migrate_spaces(checkpoint["environment"])
    _migrate_learner(state["learner"], by_agent="agents" in checkpoint["environment"])
    _rename(state, commons="shared_parameters")
    rooms = checkpoint["progress"].pop("rooms")
    checkpoint["progress"]["areas"] = {"rooms": rooms} if rooms else {}
    if runner := state.get("runner"):
        _rename(runner["lead"], memory="hidden_states")
        runner["environments"] = list(map(_migrate_episode, runner["environments"]))
    else:
        _rename(state, describer="cell_encoder")
        _rename(state["archive"], slots="buckets")
        state["archive"]["surpassed"] = []
        _rename(state["archive"]["table"], gain="positive_return")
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


def _migrate_episode(saved: State | None) -> State:
    if saved is None:
        return {"why_not_restorable": "the checkpoint has no snapshots"}
    old, episode = saved["environment"], saved["episode"]
    if "obstacle" in old:
        return {"why_not_restorable": old["obstacle"]}
    if (writer := old.get("ale-py", _ALE_OF_RELEASE_0_1)) != (
        ours := metadata.version("ale-py")
    ) and "emulator" in old:
        return {"why_not_restorable": f"the snapshots are of ale-py {writer}, and this is {ours}"}
    starts: State = {"measures": None}
    if "restarting" in old or "rnd/restarted" in episode:
        starts["measures"] = {"demonstration/success": episode.pop("rnd/restarted", False)}
    if restarting := old.pop("restarting", None):
        _rename(restarting, leg_start="segment_start")
        trail = [
            (
                _migrate_snapshot(point["snapshot"]) | {"frame": point["image"]},
                point["leg_start"],
                point["steps_left"],
            )
            for point in restarting["trail"]
        ]
        starts |= restarting | {"trail": trail, "owed": None, "route": 0}
    return {"snapshot": _migrate_snapshot(old), "episode": episode, "starts": starts}


def _migrate_snapshot(old: State) -> State:
    if "emulator" not in old:
        return old | {"actions": tuple(old["actions"])}
    # The emulator's own generator, which nothing uses, is cut out. ALE's bytes are a header, the size of
    # the body, the body and a trailer. The body ends with a flag, and where that is true with the generator.
    header, body, trailer = old["emulator"][:24], old["emulator"][28:-8], old["emulator"][-8:]
    body = body.rpartition(_ALE_TRUE)[0] + _ALE_FALSE
    state = zlib.compress(header + len(body).to_bytes(4, "little") + body + trailer)
    reset = old.get("noops", 0) + 1 if old["then_reset"] else 0
    return {
        "emulator": state + bytes([old["held_action"]]) + reset.to_bytes(2),
        "generators": old.get("random", ""),
    }


def _rename(state: State, /, **names: str) -> None:
    for old in [old for old in names if old in state]:
        state[names[old]] = state.pop(old)
