"""One LLMDeployment in the sandbox, as a test sees it."""

import copy
from datetime import UTC, datetime, timedelta

import urllib3
from prometheus_client.parser import text_string_to_metric_families

from sandbox.api import is_ready
from sandbox.waiting import wait_for

SMALL = {"model": {"name": "meta-llama/Llama-3.1-8B-Instruct"}, "gpu": {"type": "H100-80GB"}}


def manifest(name="assistant", annotations=None, **spec):
    """An 8B model on one H100, unless `spec` says otherwise. A field given as None is left out."""
    spec = {key: value for key, value in (copy.deepcopy(SMALL) | spec).items() if value is not None}
    metadata = {"name": name, "annotations": annotations or {}}
    return {"apiVersion": "readyby.dev/v1alpha1", "kind": "LLMDeployment", "metadata": metadata, "spec": spec}


def simulated(**settings):
    """`spec.engine` for an engine with these SANDBOX_* settings."""
    return {"env": [{"name": f"SANDBOX_{key.upper()}", "value": str(value)} for key, value in settings.items()]}


def override(replicas, seconds=3600):
    until = datetime.now(UTC) + timedelta(seconds=seconds)
    return {"readyby.dev/override": f"replicas={replicas},until={until:%Y-%m-%dT%H:%M:%SZ}"}


class Llm:
    def __init__(self, sandbox, namespace, name="assistant"):
        self.sandbox, self.api, self.namespace, self.name = sandbox, sandbox.api, namespace, name

    def apply(self, annotations=None, **spec):
        self.api.apply(manifest(self.name, annotations, **spec), self.namespace)
        return self

    def patch(self, **spec):
        self.api.patch("llm", self.name, self.namespace, {"spec": spec})

    def annotate(self, annotations):
        self.api.patch("llm", self.name, self.namespace, {"metadata": {"annotations": annotations}})

    def get(self, kind="llm"):
        return self.api.get(kind, self.name, self.namespace)

    @property
    def status(self):
        """Fails, which `wait` takes as "not yet", until the operator has seen the latest edit."""
        found = self.get()
        assert found["status"]["observedGeneration"] == found["metadata"]["generation"], found["status"]
        return found["status"]

    @property
    def requested(self):
        return self.get("Deployment")["spec"]["replicas"]

    @property
    def container(self):
        return self.get("Deployment")["spec"]["template"]["spec"]["containers"][0]

    def flag(self, name):
        arguments = self.container["args"]
        return arguments[arguments.index(name) + 1]

    def pods(self):
        pods = self.api.list("Pod", self.namespace, labels=f"readyby.dev/llmdeployment={self.name}")
        return [pod for pod in pods if "deletionTimestamp" not in pod["metadata"]]

    def serving(self):
        """The UIDs of its Ready pods."""
        return {pod["metadata"]["uid"] for pod in self.pods() if is_ready(pod)}

    def events(self, reason=None):
        events = self.api.list("Event", self.namespace, fields=f"involvedObject.name={self.name}")
        return [e for e in events if e["involvedObject"]["kind"] == "LLMDeployment" and reason in (None, e["reason"])]

    @property
    def url(self):
        return self.sandbox.service_url(self.namespace, self.name)

    def wait(self, read, timeout=60, **options):
        return self.sandbox.wait_for(read, timeout, **options)

    def wait_condition(self, kind, status="True", reason=None, timeout=60):
        def matching(current):
            found = [c for c in current["conditions"] if (c["type"], c["status"]) == (kind, status)]
            return next((c for c in found if reason in (None, c["reason"])), None)

        return matching(self.wait(lambda: self.status, timeout, until=matching, what=f"{kind}={status} {reason or ''}"))

    def wait_ready(self, replicas=1, timeout=60):
        """Until exactly that many are wanted and Ready."""
        self.wait_condition("Ready", timeout=timeout)
        counts = (replicas, replicas)
        self.wait(lambda: self.status, timeout, until=lambda s: (s["desiredReplicas"], s["readyReplicas"]) == counts)
        return self

    def wait_decision(self, reason, replicas=None, timeout=60):
        def is_decided(status):
            return status["decision"]["reason"] == reason and replicas in (None, status["desiredReplicas"])

        return self.wait(lambda: self.status, timeout, until=is_decided, what=f"{reason} {replicas}")["decision"]

    def wait_event(self, reason):
        return self.wait(lambda: self.events(reason), what=f"an event {reason}")[-1]


def operator_metric(operator, name, **labels):
    """The sum of that metric's samples with those labels."""
    families = text_string_to_metric_families(urllib3.request("GET", f"{operator.url}/metrics").data.decode())
    samples = (sample for family in families for sample in family.samples if sample.name == name)
    return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


def wait_ticks(operator, ticks):
    """For showing that something does not happen: the operator has had that many chances to do it."""
    first = operator_metric(operator, "readyby_tick_duration_seconds_count")
    wait_for(lambda: operator_metric(operator, "readyby_tick_duration_seconds_count") >= first + ticks, interval=0.3)
