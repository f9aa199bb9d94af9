"""A login machine that runs Slurm's controller, and two nodes."""

import contextlib
import os
import subprocess

from support.jobs import wait_for, write
from support.network import open_network, tool


@contextlib.contextmanager
def open_slurm(folder):
    """Slurm's clients work on the login machine, with SLURM_CONF set to `slurm_conf`."""
    munged, slurmctld, slurmd, sinfo = map(tool, ["munged", "slurmctld", "slurmd", "sinfo"])
    (folder / "key").write_bytes(os.urandom(128))
    (folder / "key").chmod(0o600)
    # Any device file will do for a GPU.
    for gpu in range(4):
        (folder / f"gpu{gpu}").symlink_to("/dev/null")
    write(folder / "gres.conf", f"Name=gpu File={folder}/gpu[0-3]")
    conf = write(
        folder / "slurm.conf",
        f"""
        ClusterName=test
        SlurmctldHost=login
        SlurmUser=root
        AuthInfo=socket={folder}/munge,cred_expire=5
        StateSaveLocation={folder}/state
        SlurmdSpoolDir={folder}/spool-%n
        ProctrackType=proctrack/linuxproc
        TaskPlugin=task/none
        MpiDefault=none
        MailProg=/bin/true
        SelectType=select/cons_tres
        SelectTypeParameters=CR_CPU
        SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
        SlurmdParameters=config_overrides
        ReturnToService=2
        GresTypes=gpu
        NodeName=node-[0-1] CPUs=8 Gres=gpu:4
        PreemptType=preempt/partition_prio
        PreemptMode=REQUEUE
        PartitionName=all Nodes=ALL Default=YES State=UP GraceTime=120
        PartitionName=urgent Nodes=ALL State=UP PriorityTier=2
        """,
    )
    with open_network(folder, 2) as network:
        log = folder / "log"
        files = {"socket": "munge", "key-file": "key", "pid-file": "pid", "seed-file": "seed"}
        paths = [f"--{option}={folder}/{name}" for option, name in files.items()]
        network.login.serve(log, munged, "--foreground", "--force", *paths)
        wait_for((folder / "munge").exists, "munged")
        network.login.serve(log, slurmctld, "-D", "-f", conf)
        wait_for(network.login.listens_on, "slurmctld")
        for node in network.nodes:
            node.serve(log, slurmd, "-D", "-f", conf)

        def idle():
            command = [*network.login.enter, f"SLURM_CONF={conf}", sinfo, "-ho", "%D %t"]
            return subprocess.check_output(command, text=True) == "2 idle\n"

        wait_for(idle, "the nodes")
        network.slurm_conf = conf
        yield network
        # A step's daemon outlives slurmd, so the last job must have gone first.
        wait_for(idle, "the end of the jobs")
