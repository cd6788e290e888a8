"""From what the user asked for to one Config: defaults, preset or checkpoint, file, flags."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from rnd.util.config.files import read_file
from rnd.util.config.layers import Entry, Layer, combine, entries_of, read_layer
from rnd.util.config.schema import DEVICES, Config, key_of, names_in, users_of
from rnd.util.console import note
from rnd.util.errors import BadInput
from rnd.util.run_folder import CONFIG, is_run_folder

_FOLDER = Path(__file__).parent / "presets"
PRESETS = {path.stem: path for path in sorted(_FOLDER.glob("*.yaml"))}
DEFAULT_PRESET = "montezuma"
_PATHS = ("run_dir", "state_dict", "save_path")


@dataclass(frozen=True)
class Request:
    """What a command or a call of `rnd.train` asked for. Flags win over the file."""

    preset: str = DEFAULT_PRESET
    file: Layer = field(default_factory=dict)
    flags: Layer = field(default_factory=dict)
    opened: Path | None = None  # the run folder, if the file is a run's own

    @classmethod
    def read(cls, preset: str | None, file: Sequence[Entry] = (), flags: Sequence[Entry] = ()) -> "Request":
        name = (DEFAULT_PRESET if preset is None else preset).strip().lower().replace("_", "-")
        if name not in PRESETS:
            raise BadInput(f"there is no preset {preset!r}; the presets are {', '.join(PRESETS)}")
        return cls(name, read_layer(file), read_layer(flags), file[0].run_folder if file else None)

    def on_preset(self) -> Config:
        own = combine(self.file, self.flags)
        if self.opened and "algorithm" not in self.flags:
            # What a run's own file lacks is newer than the run, and must keep its default.
            return own
        preset = read_layer(read_file(PRESETS[self.preset]))
        algorithm = combine(preset, self.file, self.flags).algorithm
        changes = [] if preset.get("algorithm") == algorithm else _algorithm_layers(algorithm, self.preset)
        return combine(preset, *changes, self.file, self.flags)

    def on_checkpoint(self, settings: dict) -> Config:
        """A checkpoint's settings take the preset's place, but for its devices and paths."""
        return combine(dict(stored_config(settings)), self.file, self.flags)

    def finalize(self, config: Config) -> Config:
        """Check the settings against each other, drop those of other algorithms, and round BatchSize."""
        for name in (name for name in self.flags if not config.uses(name)):
            *others, last = users_of(name)
            users = f"{', '.join(others)} and {last}" if others else last
            raise BadInput(
                f"{key_of(name)} has no effect with Algorithm {config.algorithm}; it is for {users}"
            )
        named = self.file | ({"search_steps": True} if config.search_steps else {})  # a preset's whole point
        if unused := [key_of(name) for name in named if not config.uses(name)]:
            note(f"Algorithm {config.algorithm} has no use for {', '.join(unused)}")
        config = Config(**{name: value for name, value in config if config.uses(name)})
        if not config.ext_coeff and not (config.int_coeff and config.bonus != "none"):
            note("ExtCoeff is 0 and the bonus is off, so this run learns nothing, and can only be a control")
        if (final := config.final_discount) is not None and final < config.ext_reward_discount:
            note(
                f"ExtRewardDiscount falls to the FinalDiscount {final}. To keep it, add --final-discount none"
            )
        if config.clock and config.bonus not in ("none", "foreground"):
            note("with Clock, the bonus takes the same place at another time for a new one. Add --no-clock")
        if not config.ext_coeff and config.int_coeff_fade:
            note("IntCoeffFade is left out: with ExtCoeff 0, the bonus is all that there is to learn from")
            config = config.replace(int_coeff_fade=None)
        if not config.ext_coeff and config.self_imitation:
            note("SelfImitation is left out: it would learn from the game's rewards, and ExtCoeff is 0")
            config = config.replace(self_imitation=0)
        return _round_batch_size(config) if config.uses("ppo_passes") else config


def read_settings(path: Path) -> list[Entry]:
    """A settings file. A run's own means the folder that it lies in, wherever that was moved or copied."""
    entries, folder = read_file(path), path.absolute().parent
    if path.name != CONFIG or not is_run_folder(folder):
        return entries
    entries = [entry._replace(run_folder=folder) for entry in entries]
    by_key = {entry.key: entry for entry in entries}
    if "RunDir" not in by_key or (old := Path(str(by_key["RunDir"].value))).resolve() == folder.resolve():
        return entries
    note(f"{path} belongs to the run in {folder}, so that is trained and not {old}; --run-dir names another")
    changes: dict[str, Path | None] = {"RunDir": folder}
    if copy := by_key.get("SavePath"):
        if (there := Path(str(copy.value))).is_relative_to(old):
            changes["SavePath"] = folder / there.relative_to(old)
        elif there.is_absolute() and is_run_folder(old):
            note(f"this copy leaves SavePath {there} to its original")
            changes["SavePath"] = None
    return [entry._replace(value=changes.get(entry.key, entry.value)) for entry in entries]


def _algorithm_layers(algorithm: str, preset: str) -> list[Layer]:
    """What an algorithm changes in a preset."""
    path = _FOLDER / "algorithms" / f"{algorithm}.yaml"
    sections = yaml.safe_load(path.read_text())
    return [read_layer(entries_of(sections.get(name, {}), str(path))) for name in ("every", preset)]


def stored_config(settings: dict, place: str = "the checkpoint") -> Config:
    """The settings of a checkpoint, without its devices and paths, and without a debugger's InProcess."""
    local = {name.replace("_", "") for name in (*names_in(DEVICES), *_PATHS, "in_process")}
    portable = {key: value for key, value in settings.items() if key.lower() not in local}
    return combine(read_layer(entries_of(portable, place)))


def read_config(path: Path) -> Config:
    """The same, of a run's config.yaml."""
    if not (path.is_file() and path.stat().st_size):
        raise BadInput(f"{path} is missing or empty")
    return stored_config({entry.key: entry.value for entry in read_file(path)}, str(path))


def written_config(folder: Path) -> Config | None:
    """The settings of the run's last start, unless its config.yaml is gone or spoiled."""
    with suppress(BadInput):
        return read_config(folder / CONFIG)
    return None


def _round_batch_size(config: Config) -> Config:
    unit = config.rollout_steps if config.recurrent else 1
    units = config.steps_per_update // unit
    small = [count for count in range(1, math.isqrt(units) + 1) if units % count == 0]
    sizes = [unit * count for count in small] + [unit * units // count for count in small]
    size = min(sizes, key=lambda size: (abs(size - config.batch_size), -size))
    if size != config.batch_size:
        count = config.steps_per_update // size
        parts = "one minibatch" if count == 1 else f"{count} minibatches"
        note(
            f"BatchSize {config.batch_size} becomes {size}: the rollout of {config.num_workers} x "
            f"{config.rollout_steps} steps makes {parts}{' of whole sequences' if config.recurrent else ''}"
        )
    return config.replace(batch_size=size)
