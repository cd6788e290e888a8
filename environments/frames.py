"""A frame: one observation, as all environments give it."""

from collections.abc import Sequence

import numpy as np

# An "image", (C, H, W) uint8, a "vector", (D,) float32, or both. Valid until the next step or reset.
Frame = dict[str, np.ndarray]
Shapes = dict[str, tuple[int, ...]]  # of a frame's parts
PART_DTYPES = {"image": "uint8", "vector": "float32"}


def copy_frame(frame: Frame) -> Frame:
    return {name: part.copy() for name, part in frame.items()}


def join_frames(frames: Sequence[Frame]) -> Frame:
    """Each part as [len(frames), *shape]."""
    return {name: np.stack([frame[name] for frame in frames]) for name in frames[0]}


def pack_frame(frame: Frame) -> bytes:
    return b"".join(part.tobytes() for part in frame.values())


def unpack_frame(content: bytes, shapes: Shapes) -> Frame:
    frame, offset = {}, 0
    for name, shape in shapes.items():
        frame[name] = np.ndarray(shape, PART_DTYPES[name], content, offset)
        offset += frame[name].nbytes
    return frame
