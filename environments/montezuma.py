"""The geography of Montezuma's Revenge. It serves the logs and the report; the agent sees only pixels."""

import numpy as np

ROM = "montezuma_revenge"
FIRST_ROOM = 1
SCREEN = (210, 160)  # rows, columns
CELL = 4  # pixels a side, of the map
_PYRAMID = (range(3), range(3, 8), range(8, 15), range(15, 24))  # the rooms of each floor, from the top
# Each room's floor and column.
ROOMS = {
    room: (floor, column)
    for floor, rooms in enumerate(_PYRAMID)
    for column, room in enumerate(rooms, start=len(_PYRAMID) - 1 - floor)
}
MAP_SHAPE = (len(ROOMS), -(-SCREEN[0] // CELL), SCREEN[1] // CELL)


def position(ram: np.ndarray) -> tuple[int, int]:
    """The map's row and column of the middle of the player. The game counts its height upward."""
    row, column = 318 - int(ram[43]), int(ram[42]) + 3
    return min(row, SCREEN[0] - 1) // CELL, min(column, SCREEN[1] - 1) // CELL
