"""Several hosts on this machine, which reach each other and nothing else."""

import ctypes
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

_CLONE_NEWNET = 0x40000000


@contextmanager
def create_network(*hosts):
    """A network namespace for each host, joined by a bridge in the first, and to nothing else."""
    names = [f"woodlot-{os.getpid()}-{host}" for host in hosts]

    def run_ip(*arguments):
        subprocess.run(["ip", *arguments], check=True, capture_output=True)

    with ExitStack() as stack:
        for number, name in enumerate(names, 1):
            run_ip("netns", "add", name)
            stack.callback(run_ip, "netns", "delete", name)
            run_ip("-n", name, "link", "set", "lo", "up")
            if number == 1:
                run_ip("-n", name, "link", "add", "net", "type", "bridge")
            else:
                peer = ("peer", f"port{number}", "netns", names[0])
                run_ip("-n", name, "link", "add", "net", "type", "veth", *peer)
                run_ip("-n", names[0], "link", "set", f"port{number}", "master", "net", "up")
            run_ip("-n", name, "address", "add", f"10.77.0.{number}/24", "dev", "net")
            run_ip("-n", name, "address", "add", f"fd77::{number}/64", "dev", "net", "nodad")
            run_ip("-n", name, "link", "set", "net", "up")
        yield [("ip", "netns", "exec", name) for name in names]


def start_host_thread(host):
    """Runs calls in the host's network, where the sockets that they make stay."""

    def enter():
        with open(f"/run/netns/{host[-1]}") as namespace:
            assert ctypes.CDLL(None).setns(namespace.fileno(), _CLONE_NEWNET) == 0

    return ThreadPoolExecutor(1, initializer=enter)
