"""Scripted episodes of MiniGrid's DoorKey-8x8, for Demonstrations: `python door_key_episodes.py FILE`."""

import json
import sys
from collections import deque
from pathlib import Path
from typing import Any

import gymnasium

TASK = "minigrid:MiniGrid-DoorKey-8x8-v0"
LEFT, RIGHT, FORWARD, PICK_UP, TOGGLE = 0, 1, 2, 3, 5
AHEAD = [(1, 0), (0, 1), (-1, 0), (0, -1)]


def way_to_face(world: Any, kind: str) -> list[int]:
    """The fewest turns and steps after which such an object lies ahead."""
    start = (*world.agent_pos, world.agent_dir)
    ways: dict[Any, list[int]] = {start: []}
    queue = deque([start])
    while True:
        x, y, direction = here = queue.popleft()
        ahead = (x + AHEAD[direction][0], y + AHEAD[direction][1])
        if (thing := world.grid.get(*ahead)) and thing.type == kind:
            return ways[here]
        moves = {LEFT: (x, y, (direction - 1) % 4), RIGHT: (x, y, (direction + 1) % 4)}
        moves |= {FORWARD: (*ahead, direction)} if thing is None or thing.can_overlap() else {}
        for action, there in moves.items():
            if there not in ways:
                ways[there] = [*ways[here], action]
                queue.append(there)


def solve(seed: int) -> dict[str, Any]:
    env, actions, rewards = gymnasium.make(TASK), [], []
    env.reset(seed=seed)
    for kind, last in (("key", PICK_UP), ("door", TOGGLE), ("goal", FORWARD)):
        for action in [*way_to_face(env.unwrapped, kind), last]:
            rewards.append(env.step(action)[1])
            actions.append(action)
    return {"seed": seed, "actions": actions, "rewards": rewards}


def write_episodes(path: Path, count: int = 20) -> None:
    path.write_text(json.dumps({"episodes": [solve(seed) for seed in range(count)]}))


if __name__ == "__main__":
    write_episodes(Path(sys.argv[1]))
