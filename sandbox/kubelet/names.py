"""Stands in for cluster DNS: address records for Services and `localhost`, and nothing from outside."""

import asyncio
from collections.abc import Callable
from typing import Any, cast

import dns.exception
import dns.message
import dns.rcode
import dns.rdatatype
import dns.rrset

from sandbox.network import LOOPBACK

_SUFFIX = ["svc", "cluster", "local"]
_TTL_SECONDS = 5  # CoreDNS's default

# From a namespace and a Service's name to its addresses.
Lookup = Callable[[str, str], list[str]]


class NameServer(asyncio.DatagramProtocol):
    def __init__(self, lookup: Lookup) -> None:
        self._lookup = lookup

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.DatagramTransport, transport)

    def datagram_received(self, data: bytes, addr: Any) -> None:
        try:
            query = dns.message.from_wire(data)
            question = query.question[0]
            response = dns.message.make_response(query, recursion_available=True)
        except (dns.exception.DNSException, IndexError):
            return
        addresses = self._addresses(question.name.to_text(omit_final_dot=True).lower().split("."))
        if not addresses:  # also for a headless Service with no Ready pod
            response.set_rcode(dns.rcode.NXDOMAIN)
        elif question.rdtype == dns.rdatatype.A:
            response.answer.append(dns.rrset.from_text_list(question.name, _TTL_SECONDS, "IN", "A", addresses))
        self._transport.sendto(response.to_wire(), addr)

    def _addresses(self, labels: list[str]) -> list[str]:
        if labels == ["localhost"]:
            return [LOOPBACK]
        return self._lookup(labels[1], labels[0]) if labels[2:] == _SUFFIX else []


async def serve_names(lookup: Lookup, port: int = 0) -> asyncio.DatagramTransport:
    loop = asyncio.get_running_loop()
    transport, _ = await loop.create_datagram_endpoint(lambda: NameServer(lookup), local_addr=(LOOPBACK, port))
    return transport
