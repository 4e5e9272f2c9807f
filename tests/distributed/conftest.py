"""Runs real jobs on this machine's loopback, and checks that they leave no process behind."""

import contextlib
import os
import signal
import subprocess
import sys
import time
import uuid
from pathlib import Path

import pytest

PROGRAMS = Path(__file__).parent / "programs"
LOOPBACK = {"HYDRA_IFACE": "lo", "UCX_NET_DEVICES": "lo", "FI_TCP_IFACE": "lo"}
# Far more than a job needs, and far less than a hung one would wait.
SECONDS_TO_RUN, SECONDS_TO_VANISH = 120, 20


def processes_marked(mark):
    """The live processes that inherited a job's mark."""
    found = []
    for environment in Path("/proc").glob("[0-9]*/environ"):
        with contextlib.suppress(OSError):
            if mark.encode() in environment.read_bytes():
                found.append(int(environment.parent.name))
    return found


@pytest.fixture
def run(tmp_path):
    """Run a command among the programs; return its status and everything that it printed."""
    pytest.importorskip("mpi4py")
    mark = uuid.uuid4().hex
    environment = {**os.environ, **LOOPBACK, "BACKLIT_TEST_JOB": mark}
    environment.pop("OMP_NUM_THREADS", None)

    def run(*command):
        with open(tmp_path / "output", "w+") as output:
            status = subprocess.call(
                list(map(str, command)),
                cwd=PROGRAMS,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                timeout=SECONDS_TO_RUN,
            )
            deadline = time.monotonic() + SECONDS_TO_VANISH
            while processes_marked(mark) and time.monotonic() < deadline:
                time.sleep(0.1)
            assert processes_marked(mark) == []
            output.seek(0)
            return status, output.read()

    yield run
    for process in processes_marked(mark):
        with contextlib.suppress(ProcessLookupError):
            os.kill(process, signal.SIGKILL)


@pytest.fixture
def launch(run):
    """Run a program's ranks as `torchrun` would."""
    launcher = sys.executable, "-m", "backlit.distributed.run", "--nproc-per-node"
    return lambda *arguments: run(*launcher, *arguments)
