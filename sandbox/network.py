"""Gives each sandbox on a machine its own loopback addresses and ports."""

import itertools
import socket
from ipaddress import IPv4Network

import urllib3

LOOPBACK = "127.0.0.1"

_SLOTS = 50
# Below Linux's ephemeral range (32768 and up), so no outgoing connection takes a stopped component's port.
_FIRST_PORT = 20_000
_PORTS_PER_SLOT = 250
_FIRST_OCTET = 100
_FIRST_UNPRIVILEGED_PORT = 1024
_PRIVILEGED_PORT_SHIFT = 10_000


class Network:
    """One of the machine's slots: 127.N.0.0/16 and a run of ports on 127.0.0.1."""

    def __init__(self) -> None:
        # An abstract socket is a lock that has the scope of loopback, and that the kernel frees when we die.
        self._claim = socket.socket(socket.AF_UNIX)
        for slot in range(_SLOTS):
            try:
                self._claim.bind(f"\0readyby-sandbox-{slot}")
            except OSError:
                continue
            break
        else:
            self._claim.close()
            raise RuntimeError(f"{_SLOTS} sandboxes are already running on this machine")
        self.pods, self.services = IPv4Network(f"127.{_FIRST_OCTET + slot}.0.0/16").subnets()
        first = _FIRST_PORT + slot * _PORTS_PER_SLOT
        self._ports = itertools.cycle(range(first, first + _PORTS_PER_SLOT))

    def free_port(self) -> int:
        for port in itertools.islice(self._ports, _PORTS_PER_SLOT):
            try:
                socket.create_server((LOOPBACK, port)).close()
            except OSError:
                continue
            return port
        raise RuntimeError("every port of this sandbox is in use")

    def require_free(self, port: int) -> None:
        """Pods use their real ports, which a listener on every address (0.0.0.0) takes from them."""
        try:
            socket.create_server((str(self.pods[1]), port)).close()
        except OSError as error:
            raise RuntimeError(
                f"the sandbox's pods need port {port}, which another program holds on every address: "
                f"stop it, or bind it to {LOOPBACK}"
            ) from error

    def release(self) -> None:
        self._claim.close()


def unprivileged(port: int) -> int:
    """Where a Service's port really listens: only root may bind 80, so that one is at 10080."""
    return port if port >= _FIRST_UNPRIVILEGED_PORT else port + _PRIVILEGED_PORT_SHIFT


def accepts(address: str, port: int) -> bool:
    """Whether something listens there."""
    with socket.socket() as probe:
        probe.settimeout(5)
        return probe.connect_ex((address, port)) == 0


def answers(url: str) -> bool:
    """Whether a GET on a new connection succeeds."""
    try:
        return urllib3.request("GET", url, headers={"Connection": "close"}, timeout=5, retries=False).status == 200
    except urllib3.exceptions.HTTPError:
        return False
