"""Installs the chart in a sandbox with real Helm, and runs the operator as the chart's pod would.

The sandbox's kubelet runs no images, so the chart's pods are placeholders. `start_operator` starts the real process
from what the installed Deployment says: its service account, its arguments and the files of its volumes.
"""

import base64
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hack.chart import CHART, NAMESPACE, RELEASE, Object
from sandbox.cluster import Operator, Sandbox

_RESTRICTED = {"pod-security.kubernetes.io/enforce": "restricted"}


def expanded_arguments(pod: Object, namespace: str) -> list[str]:
    """The container's arguments after the kubelet's substitution of $(NAME) and $$."""
    (container,) = pod["containers"]
    fields = {"metadata.namespace": namespace}
    env = {
        variable["name"]: variable.get("value") or fields[variable["valueFrom"]["fieldRef"]["fieldPath"]]
        for variable in container["env"]
    }

    def substitute(found: re.Match[str]) -> str:
        return env.get(found[1], found[0]) if found[1] else "$"

    return [re.sub(r"\$\$|\$\((\w+)\)", substitute, argument) for argument in container["args"]]


class Installation:
    def __init__(self, sandbox: Sandbox, name: str = RELEASE, namespace: str = NAMESPACE) -> None:
        self.sandbox = sandbox
        self.name = name
        self.namespace = namespace
        self.user = f"system:serviceaccount:{namespace}:{name}"  # as the audit log names the operator
        self._root = sandbox.folder / f"pod-{namespace}-{name}"
        self._audited_bytes = 0

    def helm_install(self, values: Mapping[str, Any] | None = None, *flags: str, chart: Path = CHART) -> None:
        """Installs or upgrades, in a namespace that enforces the restricted Pod Security profile."""
        if not self.sandbox.api.exists("Namespace", self.namespace):
            self.sandbox.create_namespace(self.namespace, _RESTRICTED)
        named = json.dumps({"fullnameOverride": self.name} | dict(values or {}))
        command = ["upgrade", "--install", self.name, str(chart), "--namespace", self.namespace, "--values", "-"]
        self.sandbox.helm(*command, *flags, stdin=named)

    def helm_uninstall(self) -> None:
        self.sandbox.helm("uninstall", self.name, "--namespace", self.namespace)

    @property
    def pod(self) -> Object:
        spec: Object = self.sandbox.api.get("Deployment", self.name, self.namespace)["spec"]["template"]["spec"]
        return spec

    def start_operator(
        self, more: Sequence[str] = (), *, without: Sequence[str] = (), kubeconfig: Path | None = None, **options: Any
    ) -> Operator:
        """Leaves out the flags in `without`, and listens on loopback. Takes the options of Sandbox.start_operator."""
        pod = self.pod
        command, *arguments = expanded_arguments(pod, self.namespace)
        assert command == "run"
        for mount in pod["containers"][0].get("volumeMounts", ()):
            path = mount["mountPath"]
            arguments = [argument.replace(f"={path}", f"={self._root}{path}") for argument in arguments]
        self.sync_volumes()
        arguments = [argument for argument in arguments if argument.partition("=")[0] not in ("--listen", *without)]
        kubeconfig = kubeconfig or self.sandbox.service_account_kubeconfig(self.namespace, pod["serviceAccountName"])
        return self.sandbox.start_operator([*arguments, *more], kubeconfig, prometheus=False, **options)

    def sync_volumes(self) -> None:
        """Writes the files of projected volumes, as a kubelet does at the start and after each change."""
        pod = self.pod
        volumes = {volume["name"]: volume for volume in pod.get("volumes", ())}
        for mount in pod["containers"][0].get("volumeMounts", ()):
            folder = Path(f"{self._root}{mount['mountPath']}")
            folder.mkdir(parents=True, exist_ok=True)
            for source in volumes[mount["name"]]["projected"]["sources"]:
                ((kind, reference),) = source.items()
                data = self.sandbox.api.get(kind, reference["name"], self.namespace)["data"]
                for item in reference["items"]:
                    text = data[item["key"]]
                    (folder / "..new").write_bytes(base64.b64decode(text) if kind == "secret" else text.encode())
                    (folder / "..new").replace(folder / item["path"])

    def new_refusals(self) -> set[str]:
        """What the operator asked for and RBAC denied, since the last call."""
        with (self.sandbox.folder / "audit.log").open("rb") as log:
            log.seek(self._audited_bytes)
            whole_lines = log.read().rpartition(b"\n")[0]
        self._audited_bytes += len(whole_lines)
        denied = (json.loads(line) for line in whole_lines.splitlines() if b'/decision":"forbid"' in line)
        ours = (event for event in denied if event["user"].get("username") == self.user)
        return {f"{event['verb']} {event['requestURI'].partition('?')[0]}" for event in ours}
