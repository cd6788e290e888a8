"""Work that opens an accelerator. It runs in a process of its own, since only one may hold a TPU."""

import dataclasses
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor

import torch

from rnd.execution.device_rollout import DeviceRollout
from rnd.execution.executor import Executor
from rnd.util.checkpoints import copy_to_host
from rnd.util.config.schema import Config
from rnd.util.devices import Device
from tests.rnd.builders import make_agent, make_rollout, update


def apart(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def _agent_on(name, recurrent=False, **settings):
    device = Device(name, Config(), threads=1)
    executor = Executor(
        device.torch,
        12,
        1,
        not device.is_xla,
        device.upload,
        device.refill,
        device.run_pending,
        device.shard,
        device.download,
    )
    return make_agent(recurrent, executor=executor, batch_size=12, clip_grad_norm=0.5, **settings)


def one_update(name, recurrent):
    """The metrics and the weights after an update, in full float32, as lists."""
    agent = _agent_on(name, recurrent, rnd_update_proportion=0.5, lag_correction=True)
    # At the default of 1e-8, Adam's first step turns a rounding of 1e-9 in a gradient near zero into 1e-5.
    agent.state.optimizer.epsilon = 1e-6
    if name == "xla":
        import torch_xla.backends

        torch_xla.backends.set_mat_mul_precision("highest")
    elif name != "cpu":
        torch.set_float32_matmul_precision("highest")
        torch.backends.cudnn.allow_tf32 = False
    metrics = update(agent, make_rollout(recurrent), learning_rate=1e-4)
    return metrics, torch.cat([each.flatten() for each in copy_to_host(agent.state.parameters)]).tolist()


def sharded_update(recurrent):
    """`one_update` on four chips, and how the samples that entered the policy were spread over them."""
    os.environ["CPU_NUM_DEVICES"] = "4"
    import torch_xla

    spreads, inputs = set(), DeviceRollout.inputs

    def spy(rollout, samples):
        spreads.add(torch_xla._XLAC._get_xla_sharding_spec(samples))
        return inputs(rollout, samples)

    DeviceRollout.inputs = spy
    return one_update("xla", recurrent), spreads


def sharded_upload():
    """On four chips: the bytes sent for each of a rollout's, whether all arrived, and how they then lie."""
    os.environ["CPU_NUM_DEVICES"] = "4"
    import torch_xla
    from torch_xla.debug import metrics

    device, frames = (
        Device("xla", Config(), threads=1),
        torch.randint(256, (9, 8, 1, 84, 84), dtype=torch.uint8),
    )
    there = device.upload(frames)
    device.run_pending()
    sent = metrics.metric_data("OutboundData")[1] / frames.nbytes
    return sent, torch.equal(there.cpu(), frames), torch_xla._XLAC._get_xla_sharding_spec(there)


def xla_read_backs(passes):
    """How often each of some updates, with these numbers of passes, reads from the device."""
    agent, counts = _agent_on("xla"), []
    from torch_xla.debug import metrics

    for count in passes:
        agent.settings = dataclasses.replace(agent.settings, ppo_passes=count)
        metrics.clear_all()
        update(agent, make_rollout())
        counts.append(metrics.metric_data("TransferFromDeviceTime")[0])
    return counts


def open_xla_as_if_by_default():
    import torch_xla

    torch_xla.device()  # the back end is chosen by now
    del os.environ["PJRT_DEVICE"]
    Device("xla", Config(), threads=1)


def cuda_minibatches_without_waiting():
    """Raises if a gradient step makes the host wait for the GPU. Returns how many steps there were."""
    agent, steps = _agent_on("cuda:0"), []
    draw = agent._draw_minibatches

    def draw_then_forbid_waiting(*arguments):
        steps.extend(draw(*arguments))
        torch.cuda.set_sync_debug_mode("error")
        return steps

    update(agent, make_rollout())  # the first use of each kernel may wait
    agent._draw_minibatches = draw_then_forbid_waiting
    agent.policy.update_statistics = lambda _: torch.cuda.set_sync_debug_mode("default")  # after the last
    update(agent, make_rollout())
    return len(steps)


def frozen_batch_norm(name):
    """The outputs and the gradients of a layer in eval mode, as one list."""
    device = Device(name, Config(), threads=1).torch
    torch.manual_seed(0)
    layer, images = torch.nn.BatchNorm2d(3).eval(), torch.randn(2, 3, 3, 4).to(device).requires_grad_()
    for values in (layer.weight, layer.bias, layer.running_mean, layer.running_var):
        torch.nn.init.uniform_(values, 0.5, 2)
    outputs = layer.to(device)(images)
    gradients = torch.autograd.grad(outputs.square().mean(), [images, *layer.parameters()])
    return torch.cat([part.flatten() for part in (outputs, *gradients)]).tolist()


def compiles_on_one_core():
    """XLA's count of programs after each step. On one core, a thread that wakes another often has to wait."""
    from torch_xla.debug import metrics

    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    device = Device("xla", Config(), threads=1)
    weights = torch.ones(3, device=device.torch, requires_grad=True)
    compiles = []
    for _ in range(500):
        (weights.grad,) = torch.autograd.grad(weights.square().sum(), [weights])
        device.run_pending()
        weights.detach().sub_(weights.grad.mul_(0.01))
        weights.grad = None
        device.run_pending()
        compiles.append(metrics.metric_data("CompileTime")[0])
    return compiles
