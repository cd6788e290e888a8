# rnd train --preset continuous --config examples/point_maze.yaml    (after: pip install gymnasium-robotics)
# Run it in the clone, whose examples/ has one of its wrappers.
# The large maze, from one corner (r) to the opposite one (g). Only the goal pays.
EnvName: gymnasium_robotics:PointMaze_Large-v3
EnvKwargs:
  continuing_task: false
  maze_map:
    - [1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1]
    - [1, r, 0, 0, 0, 1, 0, 0, 0, 0, 0, 1]
    - [1, 0, 1, 1, 0, 1, 0, 1, 0, 1, 0, 1]
    - [1, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 1]
    - [1, 0, 1, 1, 1, 1, 0, 1, 1, 1, 0, 1]
    - [1, 0, 0, 1, 0, 1, 0, 0, 0, 0, 0, 1]
    - [1, 1, 0, 1, 0, 1, 0, 1, 0, 1, 1, 1]
    - [1, 0, 0, 1, 0, 0, 0, 1, 0, 0, g, 1]
    - [1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1]
EnvWrappers:  # the agent is not told where the goal is
  - gymnasium.wrappers:FilterObservation: {filter_keys: [observation]}
  - examples.maze_position:TellPosition
PositionKeys: [x, y]
TotalSteps: 1_000_000
