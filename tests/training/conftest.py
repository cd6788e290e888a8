import pytest

from rnd.environments import atari_env, montezuma

_load, _spare, _fresh = atari_env.load_emulator, [], []


@pytest.fixture(autouse=True)
def _reuse_emulators(monkeypatch):
    """Loading the ROM takes most of a tiny run's time."""

    def load(rom):
        if rom != montezuma.ROM:
            return _load(rom)
        if _spare:
            _spare[-1].restoreState(_fresh[0])
            return _spare.pop()
        emulator = _load(rom)
        _fresh[:] = [emulator.cloneState(include_rng=True)]
        return emulator

    monkeypatch.setattr(atari_env, "load_emulator", load)
    monkeypatch.setattr(
        atari_env.AtariEnv, "close", lambda env: env.spec.map_shape and _spare.append(env.ale)
    )


@pytest.fixture
def _undrawn(monkeypatch):
    """For tests of a report's tables: its figures take most of its time."""
    monkeypatch.setattr("rnd.training.report.command._pictures", lambda *_: [])
