"""A trained policy in a loop of your own. Try: python examples/own_loop.py RUN_OR_CHECKPOINT"""

import sys

import rnd

policy = rnd.load_policy(sys.argv[1])
env = policy.make_env()
for seed in range(3):
    observation, _ = env.reset(seed=seed)
    policy.reset()
    first_value, score, seen, ended = policy.values(observation).extrinsic, 0.0, [], False
    while not ended:
        observation, reward, terminated, truncated, _ = env.step(policy.act(observation))
        score, ended = score + float(reward), terminated or truncated
        seen.append(observation)
    print(f"score {score:g} in {len(seen)} steps; the first state's value was {first_value:.3g}")
    if policy.bonus is not None:
        print(f"  the most novel observation followed step {policy.intrinsic_rewards(seen).argmax() + 1}")
env.close()
