"""A real Slurm with two nodes on loopback, all of it in one temporary folder."""

import contextlib
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

from tests.scripts import eventually

NODES = ("n1", "n2")
_PATH = f"{os.environ['PATH']}{os.pathsep}/usr/sbin"
_PROGRAMS = ("munged", "mungekey", "slurmctld", "slurmd", "sbatch")


def why_not():
    """Why Slurm can't be started here, if it can't."""
    if missing := [name for name in _PROGRAMS if not shutil.which(name, path=_PATH)]:
        return f"needs {missing[0]}: install Debian's slurm-wlm and munge"
    if os.geteuid() != 0:
        return "Slurm's daemons need root"
    if socket.gethostbyname(socket.gethostname()) != "127.0.0.1":
        return "Slurm would listen beyond loopback, as this host's name is not 127.0.0.1"
    return None


def _free_ports(count):
    with contextlib.ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [server.getsockname()[1] for server in held]


class Slurm:
    def __init__(self):
        # Not under pytest's folder: munged wants a short path that everyone may search.
        self.folder = Path(tempfile.mkdtemp(prefix="mtc-slurm-", dir="/tmp"))
        self.folder.chmod(0o755)
        self.conf = self.folder / "slurm.conf"
        self._environment = os.environ | {"PATH": _PATH, "SLURM_CONF": str(self.conf)}
        self._daemons = []

    def start(self):
        folder = self.folder
        self._configure()
        self.run("mungekey", "--create", f"--keyfile={folder}/munge.key")
        files = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed")]
        self._launch("munged", "-F", f"--socket={folder}/munge", "--origin=127.0.0.1", *files)
        eventually((folder / "munge").exists)
        self._launch("slurmctld", "-D")
        for node in NODES:
            self._launch("slurmd", "-D", "-N", node)
        eventually(self.is_idle)

    def _configure(self):
        folder = self.folder
        controller, *ports = _free_ports(1 + len(NODES))
        settings = {
            "ClusterName": "mtc",
            "SlurmUser": "root",
            "SlurmctldHost": "localhost(127.0.0.1)",
            "SlurmctldPort": controller,
            "CommunicationParameters": "NoCtldInAddrAny,NoInAddrAny",
            "AuthInfo": f"socket={folder}/munge",
            "StateSaveLocation": folder,
            "SlurmctldPidFile": folder / "slurmctld.pid",
            "SlurmdPidFile": folder / "%n.pid",
            "SlurmdSpoolDir": folder / "%n",
            "MailProg": "/bin/true",
            # These need no cgroups, and believe what is said of the nodes below.
            "ProctrackType": "proctrack/pgid",
            "TaskPlugin": "task/none",
            "SlurmdParameters": "config_overrides",
            "SelectType": "select/cons_tres",
            "SelectTypeParameters": "CR_CPU",
            "SchedulerParameters": "batch_sched_delay=0,sched_interval=1",
            "GresTypes": "gpu",
            "ReturnToService": 2,
            "KillWait": 2,
        }
        lines = [f"{name}={value}" for name, value in settings.items()]
        for node, port in zip(NODES, ports, strict=True):
            (folder / node).mkdir()
            place = f"NodeHostname=localhost NodeAddr=127.0.0.1 Port={port}"
            lines.append(f"NodeName={node} {place} CPUs=2 RealMemory=4096 Gres=gpu:1")
        lines.append("PartitionName=debug Nodes=ALL Default=YES")
        self.conf.write_text("\n".join(lines) + "\n")
        (folder / "gres.conf").write_text("Name=gpu File=/dev/null\n")

    def _launch(self, *command):
        with (self.folder / "daemons.log").open("a") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            self._daemons.append(subprocess.Popen(command, env=self._environment, **streams))

    def run(self, *command):
        return subprocess.run(command, env=self._environment, capture_output=True, text=True).stdout

    def jobs(self):
        return self.run("squeue", "--noheader", "--format=%i").split()

    def history(self):
        """The state of every job that there has been, by id."""
        lines = self.run("squeue", "--noheader", "--states=all", "--format=%i %T").splitlines()
        return dict(map(str.split, lines))

    def is_idle(self):
        return self.run("sinfo", "--noheader", "--Node", "--format=%t").split() == ["idle"] * 2

    def clear(self):
        if jobs := self.jobs():
            self.run("scancel", *jobs)
        eventually(lambda: not self.jobs())

    def stop(self):
        try:
            self.clear()  # A job's processes would outlive the daemons.
        finally:
            for daemon in reversed(self._daemons):
                daemon.kill()
                daemon.wait()
            shutil.rmtree(self.folder, ignore_errors=True)
