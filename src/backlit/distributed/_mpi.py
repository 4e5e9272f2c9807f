"""Moves contiguous host tensors among the ranks of one group, with non-blocking MPI."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from datetime import timedelta
from typing import Any

import backlit
from backlit import Tensor

from ._job import Job
from ._work import DistError, ReduceOp, Work

_ELEMENTS = {
    backlit.bool: "C_BOOL",
    backlit.uint8: "UINT8_T",
    backlit.int8: "INT8_T",
    backlit.int16: "INT16_T",
    backlit.int32: "INT32_T",
    backlit.int64: "INT64_T",
    backlit.float32: "FLOAT",
    backlit.float64: "DOUBLE",
    backlit.complex64: "C_FLOAT_COMPLEX",
    backlit.complex128: "C_DOUBLE_COMPLEX",
}
_LOGICAL = {"SUM": "LOR", "MAX": "LOR", "BOR": "LOR", "BXOR": "LXOR"}


class MpiTransport:
    """Ranks are numbered within the group. Reductions work in place."""

    def __init__(self, job: Job, ranks: tuple[int, ...], timeout: timedelta) -> None:
        self._job, self._mpi, self._ranks, self._timeout = job, job.MPI, ranks, timeout
        self._comm = job.world.Create_group(job.world.Get_group().Incl(ranks))
        # Collectives made of messages must not meet the program's own.
        self._exchanges = self._comm.Dup()

    def close(self) -> None:
        """Give the communicators back; MPI has only a few thousand."""
        if not self._mpi.Is_finalized():
            self._comm.Free()
            self._exchanges.Free()

    def shared_from_first(self, value: Any) -> Any:
        """Return the first rank's value. It blocks, so it serves only to set a group up."""
        return self._comm.bcast(value)

    def form_for(self, tensor: Tensor, reducing: bool) -> tuple[backlit.device, backlit.dtype]:
        """Return the device and dtype in which a tensor travels."""
        self._job.check_process()
        widened = reducing and tensor.dtype not in _ELEMENTS
        return backlit.device("cpu"), backlit.float32 if widened else tensor.dtype

    def _buffer(self, tensor: Tensor, typed: bool = False) -> list[Any]:
        memory = self._mpi.buffer.fromaddress(tensor.data_ptr(), tensor.nbytes)
        return [memory, getattr(self._mpi, _ELEMENTS[tensor.dtype] if typed else "BYTE")]

    def _operation(self, tensor: Tensor, op: ReduceOp) -> Any:
        if tensor.dtype is backlit.bool:
            return getattr(self._mpi, _LOGICAL.get(op.name, "LAND"))
        return getattr(self._mpi, "PROD" if op is ReduceOp.PRODUCT else op.name)

    def _work(
        self,
        name: str,
        requests: list[Any],
        tensors: list[Tensor],
        check_peers: Callable[[], None] | None = None,
        received: int = 0,
    ) -> Work:
        """The first `received` requests each fill the tensor in the same place."""
        statuses = [self._mpi.Status() for _ in requests]

        def poll() -> bool:
            try:
                if not self._mpi.Request.Testall(requests, statuses):
                    return False
            except self._mpi.Exception as error:
                raise DistError(f"{name} failed; do the ranks' sizes agree? MPI: {error}") from None
            for status, tensor in zip(statuses[:received], tensors, strict=False):
                if status.Get_count() != tensor.nbytes:
                    raise DistError(
                        f"{name}: rank {self._ranks[status.source]} sent {status.Get_count()} "
                        f"bytes for a tensor of {tensor.nbytes}"
                    )
            return True

        work = Work(
            poll, self._timeout, name, check_peers or self._job.watch_collective(self._ranks, name)
        )
        if received:
            work._then.append(lambda: setattr(work, "_source", statuses[0].source))
        return work

    def barrier(self) -> Work:
        """Complete once every rank has started it."""
        self._job.check_process()
        return self._work("barrier", [self._comm.Ibarrier()], [])

    def broadcast(self, tensor: Tensor, root: int) -> Work:
        """Copy the root's values to every rank."""
        return self._work("broadcast", [self._comm.Ibcast(self._buffer(tensor), root)], [tensor])

    def reduce(self, tensor: Tensor, op: ReduceOp, root: int | None) -> Work:
        """Combine the ranks' values on the root, or with None on every rank."""
        buffer, operation = self._buffer(tensor, typed=True), self._operation(tensor, op)
        if root is None:
            request = self._comm.Iallreduce(self._mpi.IN_PLACE, buffer, operation)
        else:
            sides = (self._mpi.IN_PLACE, buffer) if root == self._comm.rank else (buffer, None)
            request = self._comm.Ireduce(*sides, operation, root)
        return self._work("all_reduce" if root is None else "reduce", [request], [tensor])

    def reduce_scatter(self, output: Tensor, whole: Tensor, op: ReduceOp) -> Work:
        """Combine the ranks' values, and leave each rank an equal part."""
        sides = self._buffer(whole, typed=True), self._buffer(output, typed=True)
        request = self._comm.Ireduce_scatter_block(*sides, self._operation(whole, op))
        return self._work("reduce_scatter", [request], [output, whole])

    def exchange(
        self, name: str, sent: Mapping[int, Tensor], received: Mapping[int, Tensor]
    ) -> Work:
        """Send and receive a tensor for each of some ranks, as one collective."""
        requests = [self._exchanges.Irecv(self._buffer(t), r, 0) for r, t in received.items()]
        requests += [self._exchanges.Isend(self._buffer(t), r, 0) for r, t in sent.items()]
        return self._work(name, requests, [*received.values(), *sent.values()], None, len(received))

    def send(self, tensor: Tensor, to: int, tag: int) -> Work:
        """Send to one rank."""
        check = self._job.watch_partners([self._ranks[to]], "send")
        return self._work(
            "send", [self._comm.Isend(self._buffer(tensor), to, tag)], [tensor], check
        )

    def receive(self, tensor: Tensor, sender: int | None, tag: int) -> Work:
        """Receive from one rank, or with None from any."""
        others = [rank for rank in self._ranks if rank != self._job.rank]
        check = self._job.watch_partners(
            others if sender is None else [self._ranks[sender]], "recv"
        )
        source = self._mpi.ANY_SOURCE if sender is None else sender
        request = self._comm.Irecv(self._buffer(tensor), source, tag)
        return self._work("recv", [request], [tensor], check, received=1)
