"""Runs one pod: supervises its containers, reports its status, and finishes its deletion."""

import asyncio
from collections.abc import Mapping

from sandbox.api import Object
from sandbox.kubelet.client import Client, timestamp
from sandbox.kubelet.supervisor import PodContext, Supervisor
from sandbox.network import LOOPBACK


def reports_ready(pod: Object) -> bool:
    conditions = pod["status"].get("conditions", ())
    return any(condition["type"] == "Ready" and condition["status"] == "True" for condition in conditions)


class PodRunner:
    def __init__(
        self,
        client: Client,
        pod: Object,
        address: str,
        node_labels: Mapping[str, str],
        default_env: Mapping[str, str],
        name_server: str,
    ) -> None:
        self._client = client
        self._changed = asyncio.Event()
        self._deleted = asyncio.Event()
        self._withdrawn_at = 0.0
        self._context = PodContext(
            client, pod, address, node_labels, default_env, name_server, self._changed.set, self._warn
        )
        self.containers = [Supervisor(spec, self._context) for spec in pod["spec"]["containers"]]
        self._path = f"/api/v1/namespaces/{pod['metadata']['namespace']}"
        self._started_at = pod["status"].get("startTime") or timestamp()
        self._transitions: dict[str, tuple[bool, str]] = {}
        self._warned: set[tuple[str, str]] = set()
        self._unsent_warnings: list[tuple[str, str]] = []
        self._ended = False

    @property
    def ready(self) -> bool:
        return all(container.status["ready"] for container in self.containers)

    @property
    def takes_connections(self) -> bool:
        """Whether Services send to it: while it is Ready, and until they hear of its deletion."""
        if self._deleted.is_set():
            return asyncio.get_running_loop().time() < self._withdrawn_at
        return self.ready

    def update(self, pod: Object) -> None:
        self._context.pod = pod
        if "deletionTimestamp" in pod["metadata"] and not self._deleted.is_set():
            self._deleted.set()
            if self.ready:
                lag_seconds = max(container.settings.endpoint_lag_seconds for container in self.containers)
                self._withdrawn_at = asyncio.get_running_loop().time() + lag_seconds
            for container in self.containers:
                container.stop()
        # The node controller marks pods unready while their node is silent.
        if self.ready and not reports_ready(pod):
            self._changed.set()

    async def run(self) -> None:
        """Cancellation kills the containers and reports nothing, as a lost node does."""
        self.update(self._context.pod)
        if self._context.pod["status"].get("phase") not in ("Succeeded", "Failed"):
            async with asyncio.TaskGroup() as group:
                group.create_task(self._report_changes())
                await asyncio.gather(*(group.create_task(container.run()) for container in self.containers))
                self._ended = True
                self._changed.set()
        await self._deleted.wait()
        await asyncio.sleep(self._withdrawn_at - asyncio.get_running_loop().time())
        metadata = self._context.pod["metadata"]
        options = {"gracePeriodSeconds": 0, "preconditions": {"uid": metadata["uid"]}}
        await self._client.send("DELETE", f"{self._path}/pods/{metadata['name']}", options)

    async def _report_changes(self) -> None:
        metadata = self._context.pod["metadata"]
        while True:
            self._changed.clear()
            was_last = self._ended
            # The uid keeps this from landing on a later pod of the same name.
            patch = {"metadata": {"uid": metadata["uid"]}, "status": self._status()}
            await self._client.send("PATCH", f"{self._path}/pods/{metadata['name']}/status", patch)
            while self._unsent_warnings:
                await self._client.send("POST", f"{self._path}/events", self._event(*self._unsent_warnings.pop(0)))
            if was_last:
                return
            await self._changed.wait()

    def _status(self) -> Object:
        statuses = [container.status for container in self.containers]
        if self._ended:
            succeeded = all(status["state"].get("terminated", {}).get("exitCode") == 0 for status in statuses)
            phase = "Succeeded" if succeeded else "Failed"
        else:
            never_ran = any("waiting" in status["state"] and "lastState" not in status for status in statuses)
            phase = "Pending" if never_ran else "Running"
        conditions = {
            "PodReadyToStartContainers": not self._ended,
            "Initialized": True,
            "ContainersReady": self.ready,
            "Ready": self.ready,
        }
        return {
            "phase": phase,
            "startTime": self._started_at,
            "hostIP": LOOPBACK,
            "podIP": self._context.address,
            "podIPs": [{"ip": self._context.address}],
            "conditions": [self._condition(name, holds) for name, holds in conditions.items()],
            "containerStatuses": statuses,
            "initContainerStatuses": [*map(self._init_status, self._context.pod["spec"].get("initContainers", ()))],
        }

    def _condition(self, name: str, holds: bool) -> Object:
        if name not in self._transitions or self._transitions[name][0] != holds:
            self._transitions[name] = holds, timestamp()
        return {
            "type": name,
            "status": str(holds),
            "reason": None if holds else "PodCompleted" if self._ended else "ContainersNotReady",
            "lastTransitionTime": self._transitions[name][1],
        }

    def _init_status(self, spec: Object) -> Object:
        """Init containers succeed at once, and sidecars run for as long as the pod."""
        running = spec.get("restartPolicy") == "Always" and not self._ended
        times = {"startedAt": self._started_at}
        done = {"exitCode": 0, "reason": "Completed", "finishedAt": self._started_at, **times}
        state = {"running": times} if running else {"terminated": done}
        return {"name": spec["name"], "image": spec["image"], "ready": True, "started": running, "state": state}

    def _warn(self, reason: str, message: str) -> None:
        if (reason, message) not in self._warned:
            self._warned.add((reason, message))
            self._unsent_warnings.append((reason, message))
            self._changed.set()

    def _event(self, reason: str, message: str) -> Object:
        metadata, now = self._context.pod["metadata"], timestamp()
        identity = {key: metadata[key] for key in ("namespace", "name", "uid")}
        return {
            "metadata": {"generateName": f"{metadata['name']}-"},
            "involvedObject": {"apiVersion": "v1", "kind": "Pod", **identity},
            "type": "Warning",
            "reason": reason,
            "message": message,
            "source": {"component": "kubelet"},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
