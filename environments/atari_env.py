"""An Atari game on the bare emulator, preprocessed as in the RND paper."""

import io
import json
import zlib
from collections.abc import Callable
from contextlib import redirect_stdout, suppress
from functools import cache
from pathlib import Path

import ale_py
import numpy as np
from ale_py import Action, ALEInterface, ALEState, LoggerMode, roms

from rnd.environments import montezuma, player
from rnd.environments.contract import EnvSettings, EnvSpec, Position, Step
from rnd.environments.frames import Frame, pack_frame
from rnd.environments.shrinking import Shrinker
from rnd.environments.snapshot import NotRestorable, Snapshot
from rnd.util.errors import BadInput

_SETTLING_FRAMES = 4  # enough for every game to leave the middle of a frame
CLOCK_FRAMES = 128  # games time their obstacles by the bits of a frame counter
ROOM_ADDRESSES = {montezuma.ROM: 3, "pitfall": 1}
_WITHOUT_SNAPSHOTS = ("tic_tac_toe_3d",)  # it thinks in mid-frame, which a snapshot cannot hold
_NO_PLAYER = "the Closeup is black, since no color of this game is the player's alone"


class AtariEnv:
    """Gray frames, several to a step with a maximum over the last two, and sticky actions per frame.

    The emulator's own stickiness is off, because its snapshots leave out the previous action.
    """

    def __init__(self, rom: str, settings: EnvSettings, heartbeat: Callable[[], None] = lambda: None) -> None:
        if (
            settings.env_kwargs
            or settings.env_wrappers
            or settings.reset_options
            or settings.use_action_masks
        ):
            raise BadInput(
                "EnvKwargs, EnvWrappers, ResetOptions and UseActionMasks are for Gymnasium environments, and "
                f"this game runs on the bare emulator. Use ale_py:AtariEnv with EnvKwargs {{game: {rom}}}"
            )
        if settings.env_backend != "workers":
            raise BadInput(
                "an Atari game runs in workers, which are as fast and resume exactly. Leave out EnvBackend"
            )
        self.ale, self.heartbeat = load_emulator(rom), heartbeat
        self._new_state = self.ale.cloneState().serialize()
        self._actions = self.ale.getMinimalActionSet()
        self._stickiness = settings.sticky_action_prob if settings.use_sticky_action else 0.0
        self._rom, self._room_address = rom, ROOM_ADDRESSES.get(rom)
        self._screens = np.zeros((2, *self.ale.getScreenDims()), np.uint8)
        self._shrink = Shrinker(self.ale.getScreenDims(), settings.image_height, settings.image_width)
        self._clock = _clock_rows(settings.image_width) if settings.clock else None
        self._has_closeup, self.image_height = settings.closeup, settings.image_height
        self._random = np.random.default_rng(0)
        self._held_action = 0
        self._frame_skip, self._most_noops, self._noops = settings.frame_skip, settings.noop_starts, 0
        self._before_reset: bytes | None = None
        self._may_be_in_mid_frame = True
        self.spec = EnvSpec(
            {
                "image": (
                    1,
                    settings.image_height + player.CLOSEUP_ROWS * settings.closeup,
                    settings.image_width,
                )
            },
            len(self._actions),
            self._frame_skip,
            notes=(_NO_PLAYER,) * (settings.closeup and _player_color(rom) is None),
            area="room" if rom in ROOM_ADDRESSES else "",
            map_shape=montezuma.MAP_SHAPE if rom == montezuma.ROM else (),
        )

    def reset(self, seed: int | None = None) -> Frame:
        if seed is not None:
            self._random = np.random.default_rng(seed)
        return self._restart(int(self._random.integers(self._most_noops)) + 1 if self._most_noops else 0)

    def _restart(self, noops: int) -> Frame:
        # Some games come out of a reset in mid-frame, which a snapshot cannot hold. Until the next step,
        # a snapshot is therefore of the state before, and restoring it repeats the reset.
        self._before_reset, self._may_be_in_mid_frame = self.ale.cloneState().serialize(), True
        self.ale.reset_game()
        self._held_action, self._noops = 0, noops
        for _ in range(noops):
            self.ale.act(Action.NOOP)
        self.ale.getScreenGrayscale(self._screens[0])
        return self._frame(self._screens[0])

    def step(self, action: int) -> Step:
        ale, lives, reward = self.ale, self.ale.lives(), 0
        self._before_reset, self._may_be_in_mid_frame = None, False
        self.heartbeat()
        for number, draw in enumerate(self._random.random(self._frame_skip).tolist()):
            if draw >= self._stickiness:
                self._held_action = action
            reward += ale.act(self._actions[self._held_action])  # does nothing once the game is over
            if number >= self._frame_skip - 2:
                ale.getScreenGrayscale(self._screens[number % 2])
        screen = np.maximum(self._screens[0], self._screens[1]) if self._frame_skip > 1 else self._screens[0]
        frame = self._frame(screen)
        return Step(frame, reward, ale.game_over(), False, ale.lives() < lives, {}, self._position())

    def _frame(self, screen: np.ndarray) -> Frame:
        image = self._shrink(screen)
        if self._has_closeup:
            image = np.concatenate([image, player.closeup(screen, self.locate_player(), image.shape[2])], 1)
        if self._clock is not None:
            image[0, -1] = self._clock[self.ale.getEpisodeFrameNumber() % CLOCK_FRAMES]
        return {"image": image}

    def locate_player(self) -> tuple[int, int] | None:
        return player.locate(self.ale, _player_color(self._rom))

    def allows(self, action: int) -> bool:
        return True

    def any_choice(self) -> int:
        return 0

    def _position(self) -> Position | None:
        if self._room_address is None:
            return None
        ram = self.ale.getRAM()
        return Position(int(ram[self._room_address]), *montezuma.position(ram) if self.spec.map_shape else ())

    def render(self) -> np.ndarray:
        return self.ale.getScreenRGB()

    def emulator_state(self) -> bytes:
        """The compressed state, a byte for the held action, and two for a reset's no-ops plus one, or 0."""
        if self._rom in _WITHOUT_SNAPSHOTS:
            return b""
        packer = zlib.compressobj(1, zdict=_first_state(self._rom))
        state = packer.compress(self._before_reset or self.ale.cloneState().serialize()) + packer.flush()
        return state + bytes([self._held_action]) + (self._noops + 1 if self._before_reset else 0).to_bytes(2)

    def snapshot(self) -> Snapshot:
        if not (state := self.emulator_state()):
            raise NotRestorable("the emulator cannot save this game")
        return Snapshot(state, json.dumps(self._random.bit_generator.state))

    def restore(self, snapshot: Snapshot) -> None:
        if not snapshot.emulator:
            self._replay(snapshot)
            return
        unpacker, state = zlib.decompressobj(zdict=_first_state(self._rom)), b""
        with suppress(zlib.error):
            state = unpacker.decompress(snapshot.emulator)
        if not (unpacker.eof and self._load(state)):
            raise NotRestorable(f"ale-py {ale_py.__version__} cannot read the emulators' snapshots")
        if reset := int.from_bytes(unpacker.unused_data[1:]):
            self._restart(reset - 1)
        self._held_action = int.from_bytes(unpacker.unused_data[:1])
        if snapshot.generators:
            self._random.bit_generator.state = json.loads(snapshot.generators)

    def _replay(self, snapshot: Snapshot) -> None:
        """As on a new emulator. It arrives only without sticky actions and no-ops."""
        if self._rom in _WITHOUT_SNAPSHOTS:
            self.ale = load_emulator(self._rom)
        else:
            self._load(self._new_state)
        frame = self.reset()
        for action in snapshot.actions:
            frame = self.step(action).frame
        if pack_frame(frame) != snapshot.frame:
            raise NotRestorable("the same actions did not lead to the same frame again")

    def _load(self, state: bytes) -> bool:
        """Where that fails, a new emulator takes the place of this one, which may be half restored."""
        for _ in range(_SETTLING_FRAMES * self._may_be_in_mid_frame):  # restoreState does not finish it
            self.ale.act(self._actions[0])
        with suppress(Exception):  # ALE's own arrive as a bare SystemError, or as a MemoryError
            self.ale.restoreState(ALEState(state))
            if self.ale.cloneState().serialize() == state:
                self._before_reset, self._may_be_in_mid_frame = None, False
                return True
        self.ale, self._may_be_in_mid_frame = load_emulator(self._rom), True
        return False

    def close(self) -> None:
        """The emulator holds nothing but memory."""


def _clock_rows(width: int) -> np.ndarray:
    """[CLOCK_FRAMES, width]: a bar that goes round. It is wide, so that nearby times look alike."""
    behind = (np.arange(CLOCK_FRAMES)[:, None] / CLOCK_FRAMES - np.arange(width) / width) % 1
    return np.uint8(255) * (behind < 1 / 5)


@cache
def _player_color(rom: str) -> int | None:
    return player.find_color(load_emulator(rom))


@cache
def _first_state(rom: str) -> bytes:
    """States differ in little but their RAM, so with this as zlib's dictionary they shrink from 8 to 0.3 kB.

    zlib also notices another dictionary. So a release of ALE with another layout, which has no version of
    its own, cannot misread a snapshot in silence.
    """
    ale = load_emulator(rom)
    ale.reset_game()
    return ale.cloneState().serialize()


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
