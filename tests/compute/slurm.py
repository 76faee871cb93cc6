"""A real SLURM of one node, on loopback. Its GPUs are only counted."""

import os
import subprocess
from contextlib import ExitStack, contextmanager

from tests.pipelines import free_port, run_in_background, wait_until

_CONFIG = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort={controller}
SlurmdPort={node}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket={directory}/munge.socket
StateSaveLocation={directory}/state
SlurmdSpoolDir={directory}/spool
SlurmctldPidFile={directory}/slurmctld.pid
SlurmdPidFile={directory}/slurmd.pid
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
KillWait=1
GresTypes=gpu,tmp
NodeName=localhost NodeAddr=127.0.0.1 CPUs=8 RealMemory=16000 Gres=gpu:4,tmp:100
PartitionName=short Nodes=localhost Default=YES MaxTime=120
PartitionName=closed Nodes=localhost State=DOWN
"""
# With those parameters a daemon listens on the address of the host's name.
_AS_LOCALHOST = ("unshare", "--uts", "sh", "-c", 'hostname localhost && exec "$@"', "sh")


def call(*command):
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()


def list_jobs(fields="%i"):
    """Those that have not ended, oldest first."""
    return call("squeue", "--noheader", "--sort=i", f"--format={fields}").splitlines()


@contextmanager
def run_slurm(directory):
    """SLURM_CONF must name slurm.conf in `directory`."""
    config = _CONFIG.format(directory=directory, controller=free_port(), node=free_port())
    (directory / "slurm.conf").write_text(config)
    for number in range(4):
        os.mknod(directory / f"gpu{number}", 0o020600, os.makedev(1, 3))
    (directory / "gres.conf").write_text(
        f"Name=gpu File={directory}/gpu[0-3]\nName=tmp Count=100\n"
    )
    (directory / "munge.key").write_bytes(os.urandom(128))
    (directory / "munge.key").chmod(0o600)
    file_options = ("socket", "key-file", "pid-file", "seed-file")
    munged = [
        f"--{option}={directory}/munge.{option.removesuffix('-file')}" for option in file_options
    ]
    with ExitStack() as stack:
        stack.enter_context(run_in_background("munged", "--foreground", "--force", *munged))
        wait_until((directory / "munge.socket").exists, 30, "munged's start")
        for daemon in ("slurmctld", "slurmd"):
            log = directory / f"{daemon}.log"
            stack.enter_context(run_in_background(*_AS_LOCALHOST, daemon, "-D", log=log))
        wait_until(lambda: call("sinfo", "-h", "-p", "short", "-o", "%t") == "idle", 60, "SLURM")
        yield
        call("scancel", "--user=root")
        wait_until(lambda: not list_jobs(), 30, "the jobs' end")
