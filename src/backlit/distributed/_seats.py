"""Makes one MPI job of processes that `multiprocessing` started, and `mpiexec` did not.

Rank 0 has `mpiexec` run this file once for each rank. Each such *seat* lends a rank the variables
by which MPI finds its launcher, and lives as long as that rank. If a rank dies, its seat does too,
and `mpiexec` kills the other seats, which tells their ranks. A seat imports only the standard
library.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import multiprocessing
import os
import socket
import subprocess
import sys
import tempfile
import threading
import time

_LENT_PREFIXES = ("PMI_", "MPI_", "MPIR_", "HYDRA_")
# Time for the parent process to see which rank failed first, and to stop the others itself.
_GRACE_SECONDS = 5

_lifeline: socket.socket | None = None


def take_seat(mpiexec: str, meeting: str, rank: int, size: int, timeout: float) -> None:
    """Become one of the `size` processes of this family that name the same `meeting`."""
    global _lifeline
    secret = bytes(multiprocessing.current_process().authkey) + meeting.encode()
    prefix = os.path.join(
        tempfile.gettempdir(), f"backlit-{hashlib.sha256(secret).hexdigest()[:20]}"
    )
    address = f"{prefix}-{rank}"
    with socket.socket(socket.AF_UNIX) as listener:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(address)
        listener.bind(address)
        try:
            listener.listen()
            listener.settimeout(timeout)
            if rank == 0:
                seat = [sys.executable, "-I", "-S", __file__, prefix, str(timeout)]
                command = [mpiexec, "-hosts", "localhost", "-pmi-port", "-n", str(size), *seat]
                subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
            lifeline = listener.accept()[0]
        except TimeoutError:
            raise TimeoutError(
                f"rank {rank} waited {timeout:g} s for rank 0 to start MPI"
            ) from None
        finally:
            os.unlink(address)
    lifeline.settimeout(None)
    os.environ.update(json.loads(lifeline.makefile().readline()))
    threading.Thread(target=_end_with_seat, args=(lifeline, rank), daemon=True).start()
    _lifeline = lifeline


def leave_seat() -> None:
    """Tell this rank's seat, if it has one, that the rank is ending in good order."""
    if _lifeline:
        with contextlib.suppress(OSError):
            _lifeline.sendall(b".")


def _end_with_seat(lifeline: socket.socket, rank: int) -> None:
    lifeline.recv(1)
    time.sleep(_GRACE_SECONDS)
    print(f"backlit: rank {rank} stops, since another rank failed", file=sys.stderr, flush=True)
    os._exit(1)


def _lend_seat(prefix: str, timeout: float) -> None:
    deadline, address = time.monotonic() + timeout, f"{prefix}-{os.environ['PMI_ID']}"
    with socket.socket(socket.AF_UNIX) as lifeline:
        while lifeline.connect_ex(address):
            if time.monotonic() > deadline:
                print(
                    f"backlit: rank {os.environ['PMI_ID']} never joined",
                    file=sys.stderr,
                    flush=True,
                )
                os.kill(os.getpid(), 9)
            time.sleep(0.01)
        lent = {
            name: value for name, value in os.environ.items() if name.startswith(_LENT_PREFIXES)
        }
        lifeline.sendall(json.dumps(lent).encode() + b"\n")
        with contextlib.suppress(OSError):
            if lifeline.makefile("rb").read():
                return
        # `mpiexec` can miss a rank's broken connection if its seat then ends normally.
        os.kill(os.getpid(), 9)


if __name__ == "__main__":
    _lend_seat(sys.argv[1], float(sys.argv[2]))
