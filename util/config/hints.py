"""What to say of a name that is no setting. No hint is better than a wrong one."""

import difflib
import re
from collections.abc import Callable, Iterable

# Other trainers' names, mostly CleanRL's and Stable-Baselines3's, under the setting that means the same.
_SYNONYMS = {
    "env_name": "env env_id gym_id",
    "max_steps_per_episode": "max_episode_steps",
    "frame_stack": "n_stack",
    "sticky_action_prob": "repeat_action_probability",
    "noop_starts": "noop_max",
    "ext_coeff": "ext_coef",
    "int_coeff": "int_coef",
    "ext_reward_discount": "gamma discount ext_gamma",
    "int_reward_discount": "int_gamma",
    "clip_rewards": "clip_reward",
    "scale_rewards": "norm_reward",
    "algorithm": "algo",
    "num_workers": "num_envs n_envs",
    "rollout_steps": "num_steps n_steps",
    "num_init_steps": "num_iterations_obs_norm_init",
    "optimizer_epsilon": "rms_prop_eps",
    "learning_rate": "lr",
    "decay_learning_rate": "anneal_lr",
    "clip_grad_norm": "max_grad_norm",
    "batch_size": "minibatch_size",
    "ppo_passes": "n_epochs update_epochs ppo_epochs",
    "ppo_clip_range": "clip_coef clip_range",
    "ppo_entropy_coeff": "ent_coef entropy_coef",
    "ppo_adv_lambda": "gae_lambda lambda",
    "value_coeff": "vf_coef",
    "normalize_advantages": "norm_adv normalize_advantage",
    "rnd_update_proportion": "update_proportion",
    "target_every_steps": "target_update_interval target_network_frequency",
    "replay_size": "buffer_size",
    "replay_start_steps": "learning_starts",
    "epsilon_start": "start_e exploration_initial_eps",
    "epsilon_end": "end_e exploration_final_eps",
    "num_epochs": "num_iterations num_updates",
    "total_steps": "total_timesteps n_timesteps num_timesteps timesteps",
    "optim_device": "device cuda gpu use_gpu use_cuda use_cpu",
    "deterministic": "torch_deterministic",
    "run_dir": "log_dir tensorboard_log",
    "state_dict": "resume checkpoint load trained_agent",
    "eval_every_steps": "eval_freq",
    "eval_episodes": "n_eval_episodes",
}
# They look like one of ours, and mean something else.
_UNLIKE = "epochs num_minibatches clip_range_vf clip_obs target_kl exploration_fraction normalize use_sde"
_LEAST_LIKENESS = 0.84  # a slip of the finger, and not another word


def letters(key: str) -> str:
    return re.sub(r"[-_ ]", "", key).lower()


def hint(key: str, names: Iterable[str], spell: Callable[[str], str]) -> str | None:
    """A question that points from `key` to one of `names`, which `spell` writes as a key or as a flag."""
    meanings: dict[str, str | None] = dict.fromkeys(map(letters, _UNLIKE.split()))
    meanings |= {letters(other): name for name, others in _SYNONYMS.items() for other in others.split()}
    meanings |= {letters(name): name for name in names}
    matches = difflib.get_close_matches(letters(key)[:100], meanings, n=1, cutoff=_LEAST_LIKENESS)
    name = meanings[matches[0]] if matches else None
    return name and f"did you mean {spell(name)}?"
