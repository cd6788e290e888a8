"""rnd.BonusWrapper, around real vector environments."""

from functools import partial

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import rnd
from examples.count_bonus import CountBonus as LifelongCounts
from rnd.training.extensions import BONUSES
from rnd.training.wrapper import online_bonus
from tests.toys import Counter, Everything, Wanderer

ANY_OBSERVATION = [name for name in BONUSES if name != "foreground"]  # which needs a screen that stands still


class Recorder(rnd.Bonus):
    """It pays 1, and notes the steps of the first environment, and all those that it trains on."""

    def __init__(self, spec):
        super().__init__()
        self.weight, self.scored, self.trained = torch.nn.Parameter(torch.zeros(())), [], set()

    def rewards(self, transitions):
        if not transitions.resets[0, 0]:
            self.scored.append(self._describe(transitions.select(torch.tensor([0])))[0])
        return torch.ones(transitions.shape)

    def losses(self, batch):
        self.trained.update(self._describe(batch))
        return {"mine": (self.weight - 1).square()}

    def _describe(self, steps):
        frames = [side["vector"][:, 0] for side in (steps.observations, steps.next_observations)]
        columns = [*frames, steps.episode_starts, steps.episode_ends]
        return list(zip(*(column.tolist() for column in columns), strict=True))


@pytest.fixture(autouse=True)
def _training_soon(monkeypatch):
    monkeypatch.setattr(online_bonus, "TRAIN_EVERY", 8)
    monkeypatch.setattr(online_bonus, "BATCH_SIZE", 4)


def stable_baselines(makers):
    return pytest.importorskip("stable_baselines3.common.vec_env").DummyVecEnv(makers)


def play(env, steps, seed=0):
    """The intrinsic rewards, [steps, N]."""
    env.reset(seed=seed)
    env.action_space.seed(seed)
    return np.array([env.step(env.action_space.sample())[-1]["intrinsic_reward"] for _ in range(steps)])


def wanderers(bonus, count=2, **options):
    return rnd.BonusWrapper(SyncVectorEnv([Wanderer] * count), bonus, bonus_size=8, **options)


def started():
    (env := SyncVectorEnv([Counter])).reset()
    return env


EPISODE = [(1, 2, True, False), (2, 3, False, False), (3, 4, False, True)]


@pytest.mark.parametrize("mode", list(AutoresetMode))
def test_each_real_step_is_paid_and_trained_on_and_no_reset_is(mode):
    inner = SyncVectorEnv([Counter, partial(Counter, 2)], copy=False, autoreset_mode=mode)
    env, paid, returns = rnd.BonusWrapper(inner, Recorder, int_coeff=0.5), [], []
    env.reset()
    for _ in range(12):
        _, rewards, ends, _, info = env.step(np.array([0, 1]))
        assert (rewards == info["extrinsic_reward"] + info["intrinsic_reward"]).all()
        paid.append(rewards[0])
        if ends[0]:
            returns.append((info["extrinsic_return"][0], info["intrinsic_return"][0]))
        if ends.any():
            assert (info["_intrinsic_return"] == ends).all()
            if mode == AutoresetMode.DISABLED:
                env.reset(options={"reset_mask": ends})
    episodes = 3 if mode == AutoresetMode.NEXT_STEP else 4
    assert paid == ([1.5, 1.5, 1.5, 0] * 3 if mode == AutoresetMode.NEXT_STEP else [1.5] * 12)
    assert returns == [(3, 1.5)] * episodes
    assert env.bonus.scored == EPISODE * episodes
    assert env.bonus.trained == {*EPISODE, (2, 3, False, True)}
    assert env.bonus.weight > 0 < env.losses["mine"] < 1


def test_stable_baselines_episodes_end_at_their_terminal_observation():
    env = rnd.BonusWrapper(stable_baselines([Counter, partial(Counter, 2)]), Recorder, int_coeff=0.5)
    env.reset()
    *_, (_, rewards, _, infos) = (env.step(np.array([0, 1])) for _ in range(6))
    assert env.bonus.scored == EPISODE * 2
    assert rewards.tolist() == [1.5, 1.5]
    assert [(info["extrinsic_return"], info["intrinsic_return"]) for info in infos] == [(3, 1.5), (2, 1)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algorithm", "task", "options"),
    [
        ("PPO", "MountainCar-v0", {"n_steps": 32}),
        ("DQN", "MountainCar-v0", {"learning_starts": 32}),
        ("SAC", "Pendulum-v1", {"learning_starts": 32, "batch_size": 8}),
    ],
)
def test_stable_baselines_learns_from_the_sum(algorithm, task, options):
    env = rnd.BonusWrapper(stable_baselines([partial(gymnasium.make, task)] * 2), "icm", int_coeff=1000)
    model = getattr(pytest.importorskip("stable_baselines3"), algorithm)("MlpPolicy", env, **options).learn(
        64
    )
    buffer = model.rollout_buffer if algorithm == "PPO" else model.replay_buffer
    assert buffer.rewards[:32].mean() > 100
    assert env.losses.keys() == {"inverse", "forward"}


@pytest.mark.parametrize("bonus", ANY_OBSERVATION)
def test_every_bonus_trains_on_a_dictionary_with_images(bonus):
    env = rnd.BonusWrapper(SyncVectorEnv([Everything] * 2), bonus, int_coeff=0.1, bonus_size=8)
    assert play(env, 5).mean() == pytest.approx(0.1, rel=0.9)
    assert bool(env.losses) == (bonus != "count")


def test_the_paid_reward_keeps_its_size_when_the_raw_one_falls(monkeypatch):
    monkeypatch.setattr(online_bonus, "SCALE_WINDOW", 4)
    raws = iter([1e6, 1e6, 1, 1, 3])
    monkeypatch.setattr(Recorder, "rewards", lambda _, steps: torch.full(steps.shape, float(next(raws))))
    assert play(wanderers(Recorder, int_coeff=2), 5)[:, 0] == pytest.approx([2, 2, 4e-6, 2, 3], rel=1e-3)


def test_loading_leaves_the_episodes_in_progress_alone():
    play(other := wanderers("count"), 5)
    play(env := wanderers("count"), 1)
    env.load_state_dict(other.state_dict())
    assert env.bonus.lengths.tolist() == [2, 2]


@pytest.mark.parametrize("bonus", ANY_OBSERVATION)
def test_a_loaded_wrapper_goes_on_exactly_and_leaves_the_callers_random_numbers_alone(bonus):
    before, env = torch.get_rng_state(), wanderers(bonus)
    with torch.inference_mode():
        play(env, 7)
    env.save("bonus.pt")
    assert np.array_equal(play(wanderers(bonus).load("bonus.pt"), 12, seed=1), play(env, 12, seed=1))
    assert torch.equal(torch.get_rng_state(), before)


class Dot(gymnasium.Env):
    """Each step moves a sprite one tile to the right."""

    observation_space = gymnasium.spaces.Box(0, 255, (42, 42), np.uint8)
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.screen = np.zeros((42, 42), np.uint8)
        self.screen[:2, :2] = 255
        return self.screen, {}

    def step(self, action):
        self.screen = np.roll(self.screen, 2, axis=1)
        return self.screen, 0.0, False, False, {}


def test_foreground_keeps_its_counts_in_a_file_and_adds_none_while_frozen():
    play(env := rnd.BonusWrapper(SyncVectorEnv([Dot]), "foreground"), 3)
    env.save("bonus.pt")
    frozen = rnd.BonusWrapper(SyncVectorEnv([Dot]), "foreground", frozen=True).load("bonus.pt")
    rewards = play(frozen, 4)[:, 0]
    assert rewards / rewards[-1] == pytest.approx([0, 0.5, 0.5, 1])  # the first is the background
    assert np.array_equal(play(frozen, 4)[:, 0], rewards)


@pytest.mark.parametrize("bonus", ["noveld", LifelongCounts])
def test_a_frozen_wrapper_reports_the_same_bonus_again_and_does_not_pay_it(bonus):
    play(trained := wanderers(bonus), 20)
    trained.save("bonus.pt")
    env = wanderers(bonus, count=3, frozen=True).load("bonus.pt")
    first = play(env, 20)
    assert first.any()
    assert np.array_equal(play(env, 20), first)
    env.reset()
    _, rewards, *_, info = env.step(np.zeros(3, int))
    assert np.array_equal(rewards, info["extrinsic_reward"])


def test_another_bonuss_file_is_refused_and_changes_nothing():
    play(other := wanderers("e3b", bonus_options={"size": 4}), 10)
    other.save("bonus.pt")
    with pytest.raises(ValueError, match="not from a BonusWrapper with this bonus"):
        (env := wanderers("e3b")).load("bonus.pt")
    assert np.array_equal(play(env, 5), play(wanderers("e3b"), 5))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: rnd.BonusWrapper(Counter()), "needs a vector environment, not Counter"),
        (lambda: wanderers("count").load(__file__), "wrapper.py is not from a BonusWrapper"),
        (lambda: rnd.BonusWrapper(started(), bonus_size=0), "bonus_size must be a whole number from 4"),
        (lambda: wanderers("rnd", bonus_options={"discount": 0.5}), "have no effect"),
        (lambda: wanderers("rdn"), "expected rnd, snd, noveld"),
        (lambda: wanderers(rnd.RNDBonus((2,))), "not an instance"),
        (lambda: wanderers("count", bonus_options={"window": 0}), "window must be a whole number"),
        (lambda: rnd.BonusWrapper(started(), "count").step(np.zeros(1, int)), "call reset"),
    ],
)
def test_a_mistake_names_its_cause(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_a_bonus_outside_vec_normalize_is_refused():
    vec_env = pytest.importorskip("stable_baselines3.common.vec_env")
    env = vec_env.DummyVecEnv([lambda: gymnasium.make("CartPole-v1")])
    with pytest.raises(ValueError, match=r"VecNormalize\(BonusWrapper"):
        rnd.BonusWrapper(vec_env.VecFrameStack(vec_env.VecNormalize(env), 2))
