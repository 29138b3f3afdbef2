"""Keeps one container of a pod running: creates it, probes it, restarts it with a back-off, and stops it."""

import asyncio
import contextlib
import re
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from sandbox.api import Object
from sandbox.container import Container, Launch, Placeholder
from sandbox.engine.container import Engine, is_vllm
from sandbox.kubelet.client import Client, timestamp
from sandbox.kubelet.environment import ConfigError, command_of, read_mounts, resolve_env
from sandbox.kubelet.hooks import pre_stop
from sandbox.kubelet.probes import verdicts
from sandbox.programs import HAProxy, Program, is_haproxy
from sandbox.settings import Settings

# The real kubelet's figures.
_MAX_BACKOFF_SECONDS = 300
_BACKOFF_RESET_SECONDS = 600
_MIN_GRACE_SECONDS = 2
_MESSAGE_LINES, _MESSAGE_BYTES = 80, 2048
_KILLED = 137

_RETRY_SECONDS = 1
_MISSING_TAG = ":missing"


def create_container(launch: Launch) -> Container:
    if launch.settings.program:
        return Program(launch)
    if is_haproxy(launch.command):
        return HAProxy(launch)
    return Engine(launch) if is_vllm(launch.command) else Placeholder(launch)


@dataclass
class PodContext:
    """What a pod's containers share."""

    client: Client
    pod: Object
    address: str
    node_labels: Mapping[str, str]
    default_env: Mapping[str, str]
    name_server: str
    status_changed: Callable[[], None]
    warn: Callable[[str, str], None]


class Supervisor:
    def __init__(self, spec: Object, context: PodContext) -> None:
        self.spec = spec
        self.settings = Settings.from_env(context.default_env)
        self.log: list[str] = []
        self.previous_log: list[str] = []
        self._context = context
        self._stop_requested = asyncio.Event()
        self.status: Object = {
            "name": spec["name"],
            "image": spec["image"],
            "imageID": "",
            "ready": False,
            "started": False,
            "restartCount": 0,
            "state": {"waiting": {"reason": "ContainerCreating"}},
        }
        # A container does not survive its node or this process.
        for earlier in context.pod["status"].get("containerStatuses", ()):
            if earlier["name"] == spec["name"] and "running" in earlier["state"]:
                lost = {"terminated": {"exitCode": 255, "reason": "Unknown", "finishedAt": timestamp()}}
                self.status |= {"restartCount": earlier["restartCount"] + 1, "lastState": lost}

    def stop(self) -> None:
        self._stop_requested.set()

    async def run(self) -> None:
        """Returns when the container has ended for good. Cancellation kills it."""
        loop = asyncio.get_running_loop()
        backoff_seconds = 0.0
        launch = await self._prepare()
        while launch:
            started_at = loop.time()
            exit_code = await self._run_once(create_container(launch))
            policy = self._context.pod["spec"]["restartPolicy"]
            if policy == "Never" or (policy == "OnFailure" and exit_code == 0):
                return
            if loop.time() - started_at > _BACKOFF_RESET_SECONDS:
                backoff_seconds = 0
            ended = self.status["state"]
            if backoff_seconds and not self._stop_requested.is_set():
                self._update(lastState=ended)
                message = f"back-off {backoff_seconds:g}s restarting failed container={self.spec['name']}"
                self._wait("CrashLoopBackOff", message, event="BackOff")
            # The first restart is not held back.
            if await self._stopped_within(backoff_seconds or min(_RETRY_SECONDS, self.settings.backoff_seconds)):
                self._update(state=ended)
                return
            backoff_seconds = min(_MAX_BACKOFF_SECONDS, backoff_seconds * 2 or self.settings.backoff_seconds)
            self._update(lastState=ended, restartCount=self.status["restartCount"] + 1)
            launch = await self._prepare()

    async def _prepare(self) -> Launch | None:
        """Retry until the container can be created; None if the pod is deleted first."""
        while not self._stop_requested.is_set():
            if launch := await self._resolve():
                pull_seconds = 0 if self.status["restartCount"] else launch.settings.image_pull_seconds
                return None if await self._stopped_within(pull_seconds) else launch
            await self._stopped_within(_RETRY_SECONDS)
        return None

    async def _resolve(self) -> Launch | None:
        context, image = self._context, self.spec["image"]
        try:
            mounts = await read_mounts(context.client, context.pod, self.spec, context.address)
        except ConfigError as error:
            context.warn("FailedMount", f"MountVolume.SetUp failed: {error}")
            return None
        if image.endswith(_MISSING_TAG):
            self._wait("ImagePullBackOff", f'Back-off pulling image "{image}": ErrImagePull: not found')
            return None
        try:
            env = await resolve_env(context.client, context.pod, self.spec, context.address)
            self.settings = Settings.from_env({**context.default_env, **env})
        except (ConfigError, ValueError) as error:
            self._wait("CreateContainerConfigError", str(error))
            return None
        limits = self.spec["resources"].get("limits", {})
        gpus = sum(int(count) for name, count in limits.items() if re.match(r"(nvidia|amd)\.com/", name))
        command = command_of(self.spec, env)
        return Launch(
            image, command, env, context.address, gpus, context.node_labels, self.settings, mounts, context.name_server
        )

    async def _run_once(self, container: Container) -> int:
        self.previous_log, self.log = self.log, container.log
        started_at = timestamp()
        self._update(state={"running": {"startedAt": started_at}})
        process = asyncio.create_task(_exit_code(container))
        probing = asyncio.create_task(self._probe(container))
        stopping = asyncio.create_task(self._stop_requested.wait())
        try:
            await asyncio.wait((process, probing, stopping), return_when=asyncio.FIRST_COMPLETED)
            if not process.done():
                await self._terminate(container, process)
            exit_code = process.result() if process.done() else _KILLED
        finally:
            for task in (process, probing, stopping):
                task.cancel()
        ended = {
            "exitCode": exit_code,
            "reason": "Error" if exit_code else "Completed",
            "startedAt": started_at,
            "finishedAt": timestamp(),
        }
        if exit_code and self.spec["terminationMessagePolicy"] == "FallbackToLogsOnError":
            tail = "".join(f"{line}\n" for line in container.log[-_MESSAGE_LINES:])
            ended["message"] = tail.encode()[-_MESSAGE_BYTES:].decode(errors="ignore")
        self._update(state={"terminated": ended}, ready=False, started=False)
        return exit_code

    async def _terminate(self, container: Container, process: asyncio.Task[int]) -> None:
        """Run the preStop hook, send SIGTERM and wait, all within the grace period."""
        pod = self._context.pod
        grace_seconds = pod["metadata"].get("deletionGracePeriodSeconds", pod["spec"]["terminationGracePeriodSeconds"])
        began, hook = asyncio.get_running_loop().time(), asyncio.create_task(pre_stop(self.spec, container))
        try:
            await asyncio.wait([process, hook], timeout=grace_seconds, return_when=asyncio.FIRST_COMPLETED)
        finally:
            hook.cancel()
        hook_seconds = asyncio.get_running_loop().time() - began
        container.terminated.set()
        await asyncio.wait([process], timeout=max(_MIN_GRACE_SECONDS, grace_seconds - hook_seconds))

    async def _probe(self, container: Container) -> None:
        """Returns when the container must be restarted."""
        started_at = asyncio.get_running_loop().time()
        probes = self.spec if container.is_probed else {}

        async def follow_readiness(probe: Object) -> None:
            async for problem in verdicts(probe, self.spec, self._context.address, started_at):
                self._update(ready=problem is None)

        if probe := probes.get("startupProbe"):
            async for problem in verdicts(probe, self.spec, self._context.address, started_at):
                if problem is None:
                    break
                return self._context.warn("Unhealthy", f"Startup probe failed: {problem}")
        self._update(started=True, ready="readinessProbe" not in probes)
        async with asyncio.TaskGroup() as group:
            probe = probes.get("readinessProbe")
            readiness = group.create_task(follow_readiness(probe) if probe else asyncio.sleep(0))
            if probe := probes.get("livenessProbe"):
                async for problem in verdicts(probe, self.spec, self._context.address, started_at):
                    if problem:
                        readiness.cancel()
                        return self._context.warn("Unhealthy", f"Liveness probe failed: {problem}")
            await asyncio.Future()
        return None

    async def _stopped_within(self, seconds: float) -> bool:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._stop_requested.wait(), seconds)
        return self._stop_requested.is_set()

    def _wait(self, reason: str, message: str, event: str = "Failed") -> None:
        self._update(state={"waiting": {"reason": reason, "message": message}})
        self._context.warn(event, message)

    def _update(self, **changes: object) -> None:
        if (status := self.status | changes) != self.status:
            self.status = status
            self._context.status_changed()


async def _exit_code(container: Container) -> int:
    """A fault in one simulated program, such as a port in use, ends that container alone."""
    try:
        return await container.run()
    except Exception:
        container.log += traceback.format_exc().splitlines()
        return 1
