"""Containers that are real processes of this machine.

There are no namespaces to give them, so each is told its pod's address, and mount paths are rewritten to a folder.
"""

import asyncio
import contextlib
import os
import re
import shlex
import shutil
import signal
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath

from sandbox.container import Container
from sandbox.network import LOOPBACK
from sandbox.processes import tethered

_KEPT_LOG_LINES = 5000
_LONGEST_LINE_BYTES = 1 << 20


def find_haproxy() -> str | None:
    """Debian puts it in /usr/sbin, which only root has on the PATH."""
    return shutil.which("haproxy") or shutil.which("haproxy", path="/usr/sbin:/usr/local/sbin")


def localise_haproxy(config: str, address: str, name_server: str) -> str:
    """Does what a pod's own network and resolv.conf would."""
    config = re.sub(r"(?m)^(\s*bind) :", rf"\1 {address}:", config)
    return config.replace("parse-resolv-conf", f"nameserver sandbox {name_server}")


class Program(Container):
    """The container's command, with SANDBOX_PROGRAM in place of its first word."""

    stop_signal = signal.SIGTERM
    pid: int | None = None

    def executable(self) -> list[str]:
        return shlex.split(self.launch.settings.program.replace("{address}", self.launch.address))

    def localise(self, text: str) -> str:
        """A mounted text file, as the process is to see it."""
        return text

    async def run(self) -> int:
        with tempfile.TemporaryDirectory(prefix="readyby-pod-") as root:
            self._root = root
            self._mount()
            arguments = (word.replace("{address}", self.launch.address) for word in self.launch.command[1:])
            return await self._execute([*self.executable(), *map(self._rooted, arguments)], is_main=True)

    async def execute(self, command: Sequence[str]) -> int:
        """Runs a hook beside the main process. What a pod reaches on loopback is here on its own address."""
        return await self._execute(
            [self._rooted(word).replace(LOOPBACK, self.launch.address) for word in command], is_main=False
        )

    def _mount(self) -> None:
        for path, files in self.launch.mounts.items():
            folder = Path(self._root + path)
            folder.mkdir(parents=True, exist_ok=True)
            for name, text in files.items():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_text(self.localise(self._rooted(text)))

    def _rooted(self, text: str) -> str:
        paths = "|".join(map(re.escape, sorted(self.launch.mounts, key=len, reverse=True)))
        return re.sub(rf"(?<![\w./-])({paths})(?![\w.-])", lambda at: self._root + at[0], text) if paths else text

    def _environment(self) -> Mapping[str, str]:
        basics = {"PATH": os.environ.get("PATH", os.defpath), "HOME": self._root, "PYTHONUNBUFFERED": "1"}
        return basics | {name: self._rooted(value) for name, value in self.launch.env.items()}

    async def _execute(self, command: Sequence[str], *, is_main: bool) -> int:
        process = await asyncio.create_subprocess_exec(
            *tethered(command),
            env=self._environment(),
            cwd=self._root,
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
            start_new_session=True,
            limit=_LONGEST_LINE_BYTES,
        )
        self.pid = process.pid if is_main else self.pid
        stopping = asyncio.create_task(self._pass_on_stop(process) if is_main else asyncio.sleep(0))
        try:
            assert process.stdout
            async for line in process.stdout:
                self.log.append(line.decode(errors="replace").rstrip("\n"))
                del self.log[:-_KEPT_LOG_LINES]
            status = await process.wait()
        finally:
            stopping.cancel()
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # a container's end is the end of all its processes
            await process.wait()
        return status if status >= 0 else 128 - status

    async def _pass_on_stop(self, process: asyncio.subprocess.Process) -> None:
        await self.terminated.wait()
        with contextlib.suppress(ProcessLookupError):
            process.send_signal(self.stop_signal)


class HAProxy(Program):
    stop_signal = signal.SIGUSR1  # the STOPSIGNAL of its image

    def executable(self) -> list[str]:
        return [find_haproxy() or "haproxy"]

    def localise(self, text: str) -> str:
        return localise_haproxy(text, self.launch.address, self.launch.name_server)


def is_haproxy(command: Sequence[str]) -> bool:
    return bool(command) and PurePosixPath(command[0]).name == "haproxy"
