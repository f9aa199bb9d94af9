"""A login machine and two nodes that run sshd."""

import contextlib
import subprocess

from support.jobs import wait_for, write
from support.network import open_network, tool


@contextlib.contextmanager
def open_cluster(folder):
    """The ssh in `folder`/bin reaches the nodes from the login machine."""
    sshd, ssh = tool("sshd"), tool("ssh")
    for key in ("host", "user"):
        keygen = [tool("ssh-keygen"), "-qt", "ed25519", "-N", "", "-f", folder / key]
        subprocess.run(keygen, check=True)
    write(
        folder / "sshd_config",
        f"""
        HostKey {folder}/host
        AuthorizedKeysFile {folder}/user.pub
        PasswordAuthentication no
        PermitUserRC no
        StrictModes no
        PidFile none
        SetEnv HOME={folder} ACCEL_NVML_LIBRARY={folder}/no-nvml.so
        KexAlgorithms curve25519-sha256
        """,
    )
    write(
        folder / "ssh_config",
        f"""
        IdentityFile {folder}/user
        IdentityAgent none
        UserKnownHostsFile /dev/null
        StrictHostKeyChecking no
        LogLevel ERROR
        Host alias-0
            HostName 10.77.0.1
        Host behind-*
            HostName 10.77.0.2
            ProxyJump node-0
        """,
    )
    write(folder / ".bashrc", "echo Welcome, from a talkative login script")
    write(folder / "bin/ssh", f'#!/bin/sh\nexec {ssh} -F {folder}/ssh_config "$@"\n')
    (folder / "bin/ssh").chmod(0o755)

    with open_network(folder, 2) as network:
        for node in network.nodes:
            node.shell("mkdir /run/sshd")
            node.serve(folder / "sshd.log", sshd, "-De", "-f", folder / "sshd_config")
        wait_for(lambda: all(node.listens_on() for node in network.nodes), "sshd")
        network.folder = folder
        yield network
