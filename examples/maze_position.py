"""A wrapper that tells where PointMaze's ball is, for PositionKeys. examples/point_maze.yaml uses it."""

from typing import Any

import gymnasium


class TellPosition(gymnasium.Wrapper):
    """In quarters of a cell of the maze, since coverage/positions counts whole units."""

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        x, y = 4 * observation["observation"][:2]
        return observation, reward, terminated, truncated, info | {"x": x, "y": y}
