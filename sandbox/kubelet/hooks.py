"""Does what a simulated container's preStop hook would: its sleep, and then Readyby's wait for idle or for a leader."""

import asyncio
import contextlib
import re

from sandbox.api import Object
from sandbox.container import Container
from sandbox.programs import Program

# The hook's third argument is its time limit.
_WAIT = re.compile(r'python3 -c "\$0" \S+ \d+ (\d+)')


async def pre_stop(spec: Object, container: Container) -> None:
    command = spec.get("lifecycle", {}).get("preStop", {}).get("exec", {}).get("command", ())
    if command and isinstance(container, Program):
        await container.execute(command)
        return
    await asyncio.sleep(pre_stop_seconds(spec))
    if wait := _WAIT.search(" ".join(command)):
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(container.until_unneeded(), int(wait[1]))


def pre_stop_seconds(container: Object) -> float:
    """How long the hook sleeps for certain. Anything else that it does takes no time."""
    hook = container.get("lifecycle", {}).get("preStop", {})
    if "sleep" in hook:
        return float(hook["sleep"]["seconds"])
    match = re.search(r"(?<!\|\| )\bsleep (\d+(\.\d+)?)", " ".join(hook.get("exec", {}).get("command", ())))
    return float(match[1]) if match else 0
