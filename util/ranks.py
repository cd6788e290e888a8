"""The processes that torchrun starts for one run, and how they keep in step.

Their main processes form a gloo group for decisions and logs, and their learners another for gradients.
"""

import os
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any, TypeVar

from torch import distributed

from rnd.util.errors import BadInput, RunFailed, Stopped
from rnd.util.signals import StopFlag

_MEETING_SECONDS = 600.0
Value = TypeVar("Value")


@dataclass(frozen=True)
class Rank:
    """A process's place among all of a run, and among those on its machine."""

    index: int = 0
    count: int = 1
    local_index: int = 0
    local_count: int = 1
    attempt: str = ""  # the same on all ranks, and new after each restart

    def share_of(self, total: int) -> range:
        return range(total * self.index // self.count, total * (self.index + 1) // self.count)


class Ranks:
    """The main process's end. All ranks make the same calls in the same order; on its own, none waits."""

    def __init__(self, rank: Rank, stop: StopFlag) -> None:
        self.rank, self._stop = rank, stop
        self.leads = rank.index == 0
        self._group: distributed.ProcessGroup | None = None

    def set_deadline(self, seconds: float) -> None:
        """How long to wait for the others from now on."""
        if self.rank.count > 1:
            with _in_contact():
                self._group = distributed.new_group(timeout=timedelta(seconds=seconds), backend="gloo")

    def gather(self, value: Value) -> list[Value]:
        """Every rank's value, in order, on the leader. The others get none."""
        if self.rank.count == 1:
            return [value]
        values: list[Any] = [None] * self.rank.count * self.leads
        with _in_contact():
            distributed.gather_object(value, values or None, dst=0, group=self._group)
        return values

    def exchange(self, value: Value) -> list[Value]:
        """Every rank's value, in order, on all of them."""
        values = [value] * self.rank.count
        if self.rank.count > 1:
            with _in_contact():
                distributed.all_gather_object(values, value, group=self._group)
        return values

    def follow(self, value: Value) -> Value:
        """The leader's value."""
        values = [value]
        if self.rank.count > 1:
            with _in_contact():
                distributed.broadcast_object_list(values, src=0, group=self._group)
        return values[0]

    @contextmanager
    def together(self) -> Iterator[None]:
        """An error or a stop request that ends this block on any rank ends it on all."""
        failure: Exception | None = None
        try:
            yield
        except (BadInput, RunFailed, OSError) as error:
            failure = error
        except Stopped:
            pass
        else:
            self._agree(None, 0)
            return
        self._agree(failure, self._stop.signal_number)

    def _agree(self, failure: Exception | None, signal_number: int) -> None:
        outcomes = self.exchange((failure, signal_number))
        if failure:
            raise failure
        for index, (theirs, _) in enumerate(outcomes):
            if theirs:
                raise (BadInput if isinstance(theirs, BadInput) else RunFailed)(f"on rank {index}: {theirs}")
        if number := max(number for _, number in outcomes):
            self._stop.request(number)
            raise Stopped


@contextmanager
def meeting(stop: StopFlag) -> Iterator[Ranks]:
    """Join the other ranks, if torchrun has started any."""
    if "TORCHELASTIC_RUN_ID" not in os.environ or int(os.environ["WORLD_SIZE"]) == 1:
        yield Ranks(Rank(), stop)
        return
    stop.ignore_repeats()  # a scheduler signals every process, and torchrun then signals its own again
    index, count = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    rank = Rank(index, count, int(os.environ["LOCAL_RANK"]), int(os.environ["LOCAL_WORLD_SIZE"]))
    with _in_contact():
        store, _, _ = next(distributed.rendezvous("env://", timeout=timedelta(seconds=_MEETING_SECONDS)))
        rank = replace(rank, attempt=_name_attempt(store, rank))
        _start_group("gloo", distributed.PrefixStore(f"{rank.attempt}/main", store), rank, _MEETING_SECONDS)
    try:
        yield Ranks(rank, stop)
    finally:
        distributed.destroy_process_group()


def join_learners(rank: Rank, on_gpu: bool, seconds: float) -> "distributed.ProcessGroup | None":
    """The learners' group, or None for a learner on its own. Statistics stay on the host in any case."""
    if rank.count == 1:
        return None
    backend = "cpu:gloo,cuda:nccl" if on_gpu else "gloo"
    with _in_contact():
        if distributed.is_initialized():  # InProcess
            return distributed.new_group(timeout=timedelta(seconds=seconds), backend=backend)
        store = distributed.TCPStore(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
        _start_group(backend, distributed.PrefixStore(f"{rank.attempt}/learners", store), rank, seconds)
    return distributed.group.WORLD


def lost_contact(error: Exception) -> RunFailed:
    cause = str(error).strip().partition("\n")[0]
    return RunFailed(
        f"another rank is gone, or silent for HangSeconds. A restart resumes the run. ({cause:.200})"
    )


@contextmanager
def _in_contact() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise lost_contact(error) from error


def _start_group(backend: str, store: "distributed.Store", rank: Rank, seconds: float) -> None:
    timeout = timedelta(seconds=seconds)
    distributed.init_process_group(
        backend, store=store, rank=rank.index, world_size=rank.count, timeout=timeout
    )


def _name_attempt(store: "distributed.Store", rank: Rank) -> str:
    """A name that no earlier attempt had.

    torchrun's store outlives a restart, with the addresses of dead ranks in it, and its count of restarts
    differs between machines. So each rank posts a random word, and the leader answers under that word.
    """
    word = uuid.uuid4().hex
    if rank.index:
        store.set(f"rnd/word/{rank.index}", word)
        attempt = store.get(f"rnd/answer/{word}").decode()
        store.add(f"{attempt}/answered", 1)
        return attempt
    deadline = time.monotonic() + _MEETING_SECONDS
    while store.add(f"{word}/answered", 0) < rank.count - 1:
        if time.monotonic() > deadline:
            raise RuntimeError(f"not all {rank.count} ranks started within {_MEETING_SECONDS:g} s")
        for index in range(1, rank.count):
            store.set(f"rnd/answer/{store.get(f'rnd/word/{index}').decode()}", word)
        time.sleep(0.02)
    return word
