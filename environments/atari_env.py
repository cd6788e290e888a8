"""An Atari game on the bare emulator, preprocessed as in the RND paper."""

import io
import json
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import ale_py
import numpy as np
from ale_py import Action, ALEInterface, ALEState, LoggerMode, roms

from rnd.environments import montezuma
from rnd.environments.contract import EnvSettings, EnvSpec, Frame, Step, UnreadableSnapshot
from rnd.environments.episodes import PLACE, Place
from rnd.environments.shrinking import Shrinker
from rnd.util.errors import BadInput

_SETTLING_FRAMES = 4  # enough for every game to leave the middle of a frame
ROOM_ADDRESSES = {montezuma.ROM: 3, "pitfall": 1}
_WITHOUT_SNAPSHOTS = ("tic_tac_toe_3d",)  # it thinks in mid-frame, which a snapshot cannot hold


class AtariEnv:
    """Gray frames, several to a step with a maximum over the last two, and sticky actions per frame.

    The emulator's own stickiness is off, because its snapshots leave out the previous action.
    """

    def __init__(self, rom: str, settings: EnvSettings) -> None:
        if settings.env_kwargs or settings.env_wrappers or settings.use_action_masks:
            raise BadInput(
                "EnvKwargs, EnvWrappers and UseActionMasks are for Gymnasium environments, and this game "
                f"runs on the bare emulator. For those, use ale_py:AtariEnv with EnvKwargs {{game: {rom}}}"
            )
        self.ale = load_emulator(rom)
        self._actions = self.ale.getMinimalActionSet()
        self._stickiness = settings.sticky_action_prob if settings.use_sticky_action else 0.0
        self._rom, self._room_address = rom, ROOM_ADDRESSES.get(rom)
        self._screens = np.zeros((2, *self.ale.getScreenDims()), np.uint8)
        self._shrink = Shrinker(self.ale.getScreenDims(), settings.image_height, settings.image_width)
        self._random = np.random.default_rng(0)
        self._held_action = 0
        self._frame_skip, self._most_noops, self._noops = settings.frame_skip, settings.noop_starts, 0
        self._before_reset: ALEState | None = None
        shape = (1, settings.image_height, settings.image_width)
        self.spec = EnvSpec({"image": shape}, len(self._actions), self._frame_skip, (), rom == montezuma.ROM)

    def reset(self, seed: int | None = None) -> Frame:
        if seed is not None:
            self._random = np.random.default_rng(seed)
        return self._restart(int(self._random.integers(self._most_noops)) + 1 if self._most_noops else 0)

    def _restart(self, noops: int) -> Frame:
        # Some games come out of a reset in mid-frame, which a snapshot cannot hold. Until the next step,
        # a snapshot is therefore of the state before, and restoring it repeats the reset.
        self._before_reset = self.ale.cloneState(include_rng=True)
        self.ale.reset_game()
        self._held_action, self._noops = 0, noops
        for _ in range(noops):
            self.ale.act(Action.NOOP)
        self.ale.getScreenGrayscale(self._screens[0])
        return {"image": self._shrink(self._screens[0])}

    def step(self, action: int) -> Step:
        ale, lives, reward = self.ale, self.ale.lives(), 0
        self._before_reset = None
        for number, draw in enumerate(self._random.random(self._frame_skip).tolist()):
            if draw >= self._stickiness:
                self._held_action = action
            reward += ale.act(self._actions[self._held_action])  # does nothing once the game is over
            if number >= self._frame_skip - 2:
                ale.getScreenGrayscale(self._screens[number % 2])
        screen = np.maximum(self._screens[0], self._screens[1]) if self._frame_skip > 1 else self._screens[0]
        frame = {"image": self._shrink(screen)}
        return Step(frame, reward, ale.game_over(), False, ale.lives() < lives, self._info())

    def any_choice(self) -> int:
        return 0

    def _info(self) -> dict[str, Any]:
        if self._room_address is None:
            return {}
        ram = self.ale.getRAM()
        position = montezuma.position(ram) if self.spec.has_positions else ()
        return {PLACE: Place(int(ram[self._room_address]), *position)}

    def render(self) -> np.ndarray:
        return self.ale.getScreenRGB()

    def state_dict(self) -> dict[str, Any] | None:
        if self._rom in _WITHOUT_SNAPSHOTS:
            return None
        return {
            "emulator": (self._before_reset or self.ale.cloneState(include_rng=True)).serialize(),
            "ale-py": ale_py.__version__,
            "then_reset": self._before_reset is not None,
            "noops": self._noops,
            "random": json.dumps(self._random.bit_generator.state),
            "held_action": self._held_action,
        }

    def load_state_dict(self, state: dict[str, Any], on_step: Callable[[], object] = lambda: None) -> None:
        # A snapshot's layout has no version of its own, and another release may misread it in silence.
        if (writer := state.get("ale-py", ale_py.__version__)) != ale_py.__version__:
            raise UnreadableSnapshot(
                f"the snapshots are of ale-py {writer}, and this is {ale_py.__version__}"
            )
        for _ in range(_SETTLING_FRAMES):  # finish the current frame first: restoreState does not
            self.ale.act(self._actions[0])
        try:
            self.ale.restoreState(ALEState(state["emulator"]))
            understood = self.ale.cloneState(include_rng=True).serialize() == state["emulator"]
        except Exception:  # ALE's own arrive as a bare SystemError, or as a MemoryError
            understood = False
        if not understood:
            self.ale = load_emulator(self._rom)  # it may be half restored
            raise UnreadableSnapshot(f"ale-py {ale_py.__version__} cannot read the emulators' snapshots")
        self._before_reset, self._noops = None, state.get("noops", 0)
        if state["then_reset"]:
            self._restart(self._noops)
        if "random" in state:
            self._random.bit_generator.state = json.loads(state["random"])
        self._held_action = state["held_action"]

    def close(self) -> None:
        """The emulator holds nothing but memory."""


def without_sticky_draws(snapshot: dict[str, Any]) -> dict[str, Any]:
    """An emulator that loads it goes on with its own draws, so each restore goes another way."""
    return {name: value for name, value in snapshot.items() if name != "random"}


def load_emulator(rom: str) -> ALEInterface:
    ALEInterface.setLoggerMode(LoggerMode.Error)
    ale = ALEInterface()
    ale.setFloat("repeat_action_probability", 0.0)
    ale.setInt("random_seed", 0)
    ale.loadROM(_rom_path(rom))
    return ale


def _rom_path(rom: str) -> Path:
    try:
        with redirect_stdout(io.StringIO()):  # with ALE_ROMS_DIR set, it prints a line for every emulator
            path = roms.get_rom_path(rom)
    except OSError as error:
        raise BadInput(f"cannot load the ROM, from ALE_ROMS_DIR or else from ale-py: {error}") from error
    # The emulator ends the whole process when it is given a ROM that it cannot run.
    if path is None or ALEInterface.isSupportedROM(path) is None:
        raise BadInput("the emulator cannot run this game for a single player")
    return path
