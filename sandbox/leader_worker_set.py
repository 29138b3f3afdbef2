"""A stand-in for LeaderWorkerSet's controller and webhook, written from its documented behaviour.

As there, the leaders are a StatefulSet, each leader owns a StatefulSet of workers, groups are updated from the highest
index down, and a group is recreated when one of its pods restarts or is deleted. The rest is left out.
"""

import copy
import hashlib
import json
import sys
import time
from contextlib import suppress
from pathlib import Path

from sandbox.api import Api, ApiError, Object, is_ready

_GROUP = "leaderworkerset.x-k8s.io"
_LABEL = "leaderworkerset.sigs.k8s.io/"
_WORKERS = "sandbox.readyby.dev/workers"  # on a leader: the group's template in that leader's revision
_INDEX = "apps.kubernetes.io/pod-index"
_POLL_SECONDS = 0.3


def definition() -> Object:
    """A CRD that checks nothing."""
    free_form = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    spec = free_form | {"properties": {"replicas": {"type": "integer", "default": 1}}}
    scale = {"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas"}
    version = {
        "name": "v1",
        "served": True,
        "storage": True,
        "subresources": {"status": {}, "scale": scale | {"labelSelectorPath": ".status.hpaPodSelector"}},
        "schema": {"openAPIV3Schema": {"type": "object", "properties": {"spec": spec, "status": free_form}}},
    }
    names = {"kind": "LeaderWorkerSet", "plural": "leaderworkersets", "shortNames": ["lws"]}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"leaderworkersets.{_GROUP}"},
        "spec": {"group": _GROUP, "scope": "Namespaced", "names": names, "versions": [version]},
    }


class _Controller:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._applied: dict[tuple[str, str], Object] = {}
        self._updating: set[str] = set()

    def reconcile(self, lws: Object) -> None:
        name, namespace, spec = lws["metadata"]["name"], lws["metadata"]["namespace"], lws["spec"]
        group = spec["leaderWorkerTemplate"]
        revision = hashlib.sha256(json.dumps(group, sort_keys=True).encode()).hexdigest()[:10]
        pods = self._api.list("Pod", namespace, labels=f"{_LABEL}name={name}")
        ready, updated = set(), set()
        leaders = [pod for pod in pods if pod["metadata"]["labels"].get(f"{_LABEL}worker-index") == "0"]
        for leader in leaders:
            labels = leader["metadata"]["labels"]
            workers = [
                p for p in pods if p["metadata"]["labels"].get(f"{_LABEL}group-key") == leader["metadata"]["uid"]
            ]
            if self._tend(leader, workers):
                ready.add(int(labels[_INDEX]))
            if labels[f"{_LABEL}template-revision-hash"] == revision:
                updated.add(int(labels[_INDEX]))

        if len(updated) < len(leaders):
            self._updating.add(lws["metadata"]["uid"])
        if set(range(spec["replicas"])) <= ready & updated:
            self._updating.discard(lws["metadata"]["uid"])
        is_updating = lws["metadata"]["uid"] in self._updating
        count, partition = _rolling(spec, ready & updated) if is_updating else (spec["replicas"], 0)
        labels = {f"{_LABEL}name": name, f"{_LABEL}worker-index": "0"}
        template = _member(group.get("leaderTemplate", group["workerTemplate"]), labels, None, group["size"])
        template["metadata"]["labels"][f"{_LABEL}template-revision-hash"] = revision
        template["metadata"].setdefault("annotations", {})[_WORKERS] = json.dumps(group, sort_keys=True)
        strategy = {"updateStrategy": {"rollingUpdate": {"partition": partition}}}
        self._apply(
            lws, f"{_GROUP}/v1", "LeaderWorkerSet", labels, {"replicas": count, "template": template} | strategy
        )
        status = {
            "replicas": len(leaders),
            "readyReplicas": len(ready),
            "updatedReplicas": len(updated),
            "hpaPodSelector": ",".join(f"{key}={value}" for key, value in labels.items()),
        }
        if not status.items() <= lws.get("status", {}).items():
            self._api.patch("lws", name, namespace, {"status": status}, subresource="status")

    def _tend(self, leader: Object, workers: list[Object]) -> bool:
        """Returns whether the group is ready."""
        metadata = leader["metadata"]
        name, namespace, index = metadata["name"], metadata["namespace"], metadata["labels"][_INDEX]
        if "deletionTimestamp" in metadata:
            return False
        if f"{_LABEL}group-index" not in metadata["labels"]:
            self._api.patch("Pod", name, namespace, {"metadata": {"labels": {f"{_LABEL}group-index": index}}})
        statuses = (status for pod in (leader, *workers) for status in pod["status"].get("containerStatuses", ()))
        if any(s["restartCount"] for s in statuses) or any("deletionTimestamp" in p["metadata"] for p in workers):
            self._api.delete("Pod", name, namespace, propagation="Foreground")
            return False
        group = json.loads(metadata["annotations"][_WORKERS])
        labels = {
            f"{_LABEL}name": metadata["labels"][f"{_LABEL}name"],
            f"{_LABEL}group-index": index,
            f"{_LABEL}group-key": metadata["uid"],
        }
        template = _member(group["workerTemplate"], labels, name, group["size"])
        spec = {"replicas": group["size"] - 1, "ordinals": {"start": 1}, "template": template}
        self._apply(leader, "v1", "Pod", labels, spec)
        return len(workers) == group["size"] - 1 and all(map(is_ready, (leader, *workers)))

    def _apply(self, owner: Object, api_version: str, kind: str, labels: dict[str, str], spec: Object) -> None:
        name, uid = owner["metadata"]["name"], owner["metadata"]["uid"]
        reference = {"apiVersion": api_version, "kind": kind, "name": name, "uid": uid}
        stateful_set = {
            "apiVersion": "apps/v1",
            "kind": "StatefulSet",
            "metadata": {
                "name": name,
                "ownerReferences": [reference | {"controller": True, "blockOwnerDeletion": True}],
            },
            "spec": spec | {"selector": {"matchLabels": labels}, "podManagementPolicy": "Parallel"},
        }
        key = (owner["metadata"]["namespace"], name)
        if self._applied.get(key) != stateful_set:
            self._api.apply(stateful_set, key[0])
            self._applied[key] = stateful_set


def _rolling(spec: Object, done: set[int]) -> tuple[int, int]:
    """The groups to run, and the lowest index that may be updated."""
    limits = spec.get("rolloutStrategy", {}).get("rollingUpdateConfiguration", {})
    surge = min(limits.get("maxSurge", 0), spec["replicas"])
    count = lowest_done = spec["replicas"] + surge
    while lowest_done - 1 in done:
        lowest_done -= 1
    return count, max(0, lowest_done - surge - limits.get("maxUnavailable", 1))


def _member(template: Object, labels: dict[str, str], leader: str | None, size: int) -> Object:
    """The template with the labels and variables that the webhook adds. With no `leader`, it is the leader's."""

    def from_field(name: str, path: str) -> Object:
        return {"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}}

    index = from_field("LWS_WORKER_INDEX", f"metadata.labels['{_INDEX}']")
    variables = [
        from_field("LWS_POD", "metadata.name"),
        from_field("LWS_NAMESPACE", "metadata.namespace"),
        {"name": "LWS_LEADER_ADDRESS", "value": f"{leader or '$(LWS_POD)'}.{labels[f'{_LABEL}name']}.$(LWS_NAMESPACE)"},
        {"name": "LWS_GROUP_SIZE", "value": str(size)},
        index if leader else {"name": "LWS_WORKER_INDEX", "value": "0"},
    ]
    template = copy.deepcopy(template)
    template.setdefault("metadata", {}).setdefault("labels", {}).update(labels)
    for container in template["spec"]["containers"]:
        container["env"] = variables + container.get("env", [])
    return template


def main(kubeconfig: Path) -> None:
    api = Api(kubeconfig)
    controller = _Controller(api)
    while True:
        time.sleep(_POLL_SECONDS)
        with suppress(ApiError, ConnectionError):
            for lws in api.list("LeaderWorkerSet"):
                try:
                    controller.reconcile(lws)
                except ApiError as error:
                    print(f"{lws['metadata']['name']}: {error}", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
