"""`rnd export`: a checkpoint's greedy policy as a file that needs only onnxruntime, or only torch."""

import io
import logging
import warnings
from contextlib import redirect_stderr
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

from rnd.environments.user_modules import describe_error
from rnd.training.loading.greedy_policy import GreedyPolicy
from rnd.training.loading.loaded_policy import LoadedPolicy, open_policy
from rnd.util.console import format_table
from rnd.util.errors import BadInput, RunFailed
from rnd.util.files import require_writable, write_atomically


def export(path: Path, best: bool, file: Path) -> str:
    """Returns a description of the file's inputs and outputs."""
    if (suffix := file.suffix.lower()) not in (".onnx", ".pt2"):
        raise BadInput(f"{file} must end in .onnx or .pt2")
    if suffix == ".onnx" and not find_spec("onnxscript"):
        raise BadInput('ONNX needs: pip install "rnd-ppo[onnx]"')
    require_writable(file.parent, "the file's folder")
    if "agents" in (checkpoint := open_policy(path, best))["environment"]:
        raise BadInput("the policies of several agents cannot be exported")
    checkpoint["settings"]["UseBF16"] = False  # few runtimes have it
    loaded = LoadedPolicy(checkpoint)
    policy = GreedyPolicy(loaded.network, loaded.codec, loaded.settings["FrameStack"]).eval()
    try:
        content = _encode(policy, as_onnx=suffix == ".onnx")
    except Exception as error:  # an encoder of the user's may do what cannot be traced
        raise RunFailed(f"torch cannot export this policy: {describe_error(error)}") from error
    file.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(file, content)
    results = policy(*policy.examples.values())
    outputs = dict(zip(policy.outputs, results if policy.outputs[1:] else [results], strict=True))
    rows = [
        [role, name, str(["B", *tensor.shape[1:]]).replace("'", ""), str(tensor.dtype).removeprefix("torch.")]
        for role, tensors in (("input", policy.examples), ("output", outputs))
        for name, tensor in tensors.items()
    ]
    return f"The policy is {file}\n{format_table(rows, text_columns=4)}"


def _encode(policy: GreedyPolicy, as_onnx: bool) -> bytes:
    examples, batch = tuple(policy.examples.values()), torch.export.Dim("batch")
    shapes = (tuple({0: batch} for _ in examples),)
    logging.disable(logging.WARNING)  # the exporters tell of their own internals
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            program = torch.export.export(policy.requires_grad_(False), examples, dynamic_shapes=shapes)
            if as_onnx:
                names: dict[str, Any] = {"input_names": list(policy.examples), "output_names": policy.outputs}
                exported: Any = torch.onnx.export(
                    program, dynamo=True, dynamic_shapes=shapes, verbose=False, **names
                )
                return exported.model_proto.SerializeToString()
            torch.export.save(program, buffer := io.BytesIO())
            return buffer.getvalue()
    finally:
        logging.disable(logging.NOTSET)
