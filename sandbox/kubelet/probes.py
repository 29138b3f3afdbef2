"""Sends a container's probes, and turns their results into verdicts by period and threshold."""

import asyncio
from collections.abc import AsyncIterator
from urllib.parse import quote

from sandbox.api import Object


def port_number(port: int | str, containers: list[Object]) -> int | None:
    if isinstance(port, int):
        return port
    declared = (entry for container in containers for entry in container.get("ports", ()))
    return next((entry["containerPort"] for entry in declared if entry.get("name") == port), None)


async def verdicts(probe: Object, container: Object, address: str, started_at: float) -> AsyncIterator[str | None]:
    """After each result that has held for its threshold: None for success, or what went wrong."""
    loop = asyncio.get_running_loop()
    due = max(loop.time(), started_at + probe.get("initialDelaySeconds", 0))
    streak, passed = 0, False
    while True:
        await asyncio.sleep(due - loop.time())
        due = loop.time() + probe["periodSeconds"]
        problem = await _send(probe, container, address)
        streak = streak + 1 if passed == (problem is None) else 1
        passed = problem is None
        if streak >= probe["successThreshold" if passed else "failureThreshold"]:
            yield problem


async def _send(probe: Object, container: Object, address: str) -> str | None:
    action = probe.get("httpGet") or probe.get("tcpSocket")
    if not action:  # exec and gRPC probes have nothing to run against
        return None
    if (port := port_number(action["port"], [container])) is None:
        return f"the container has no port named {action['port']}"
    try:
        async with asyncio.timeout(probe["timeoutSeconds"]):
            reader, writer = await asyncio.open_connection(address, port)
            try:
                if "tcpSocket" in probe:
                    return None
                path = quote(action["path"], safe="/?=&%")
                headers = "".join(f"{each['name']}: {each['value']}\r\n" for each in action.get("httpHeaders", ()))
                writer.write(f"GET {path} HTTP/1.1\r\nHost: {address}\r\nConnection: close\r\n{headers}\r\n".encode())
                status = int((await reader.readline()).split()[1])
            finally:
                writer.close()
    except (OSError, IndexError, ValueError) as error:
        return f"dial tcp {address}:{port}: {type(error).__name__}"
    return None if 200 <= status < 400 else f"HTTP probe failed with statuscode: {status}"
