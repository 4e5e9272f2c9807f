"""Start a `torchrun` script: `python -m backlit.distributed.run --nproc-per-node 2 x.py`."""

from __future__ import annotations

import argparse
import os
import shlex
import sys

import backlit

from ._launched import find_mpiexec

# MPI finds the ranks itself, so these cannot change what a job on one host does.
_RENDEZVOUS_OPTIONS = ("rdzv-backend", "rdzv-endpoint", "rdzv-id", "rdzv-conf")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m backlit.distributed.run",
        description="Run a program's ranks through mpiexec, with `torch` meaning backlit.",
        allow_abbrev=False,
    )

    def option(name: str, help: str, default: str | None = None) -> None:
        spellings = dict.fromkeys([f"--{name}", f"--{name.replace('-', '_')}"])
        parser.add_argument(*spellings, default=default, help=help)

    option("nproc-per-node", "ranks on each host: a number, cpu, gpu or auto", "1")
    option("nnodes", "the number of hosts; more than one needs --hosts or a batch allocation", "1")
    option("hosts", "the hosts' names, separated by commas")
    option("master-addr", "given to the program as MASTER_ADDR")
    option("master-port", "given to the program as MASTER_PORT")
    for name in "node-rank", "max-restarts", *_RENDEZVOUS_OPTIONS:
        option(name, argparse.SUPPRESS)
    parser.add_argument("--standalone", action="store_true", help="use only this host")
    parser.add_argument("-m", "--module", action="store_true", help="the program is a module")
    parser.add_argument("program", help="the script to run")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="its arguments")
    return parser


def _count(parser: argparse.ArgumentParser, name: str, text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        parser.error(f"--{name} must be a fixed number of at least 1, not {text!r}")
    return int(text)


def _ranks_per_host(text: str) -> str:
    if text not in ("cpu", "gpu", "auto"):
        return text
    gpus = 0 if text == "cpu" else backlit.cuda.device_count()
    return str(gpus if gpus or text == "gpu" else backlit.get_num_threads())


def main() -> None:
    """Replace this process with the `mpiexec` that the command line stands for."""
    parser = _parser()
    options = parser.parse_args()
    per_host = _count(parser, "nproc-per-node", _ranks_per_host(options.nproc_per_node))
    hosts = options.hosts.split(",") if options.hosts else []
    host_count = len(hosts) or _count(parser, "nnodes", options.nnodes)
    if hosts and options.nnodes not in ("1", str(len(hosts))):
        parser.error(f"--nnodes is {options.nnodes}, but --hosts names {len(hosts)}")
    program = [*["-m"] * options.module, options.program, *options.arguments]
    allocated = "SLURM_JOB_ID" in os.environ or "PBS_JOBID" in os.environ
    if options.node_rank is not None or (host_count > 1 and not (hosts or allocated)):
        names = ",".join(f"HOST{i + 1}" for i in range(host_count))
        where = f"--hosts {names} " if host_count > 1 else ""
        parser.error(
            "MPI starts the ranks of every host from one command, so there is no --node-rank. "
            f"Run this once:\n  {parser.prog} {where}--nproc-per-node {per_host} "
            + shlex.join(program)
        )
    if options.max_restarts not in (None, "0"):
        parser.error("--max-restarts is not built: run the command again, from its last checkpoint")
    if options.standalone and host_count > 1:
        parser.error("--standalone means one host")

    command = [find_mpiexec(), "-n", str(per_host * host_count)]
    if hosts or host_count > 1:
        command += ["-ppn", str(per_host), *(["-hosts", options.hosts] if hosts else [])]
    elif allocated:
        command += ["-hosts", "localhost"]
    for name in "master_addr", "master_port":
        if value := getattr(options, name):
            os.environ[name.upper()] = value
    os.execv(command[0], [*command, sys.executable, "-u", "-m", "backlit", *program])


if __name__ == "__main__":
    main()
