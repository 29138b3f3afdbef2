"""The state of a workload's replicas, and how long each took to start."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

from readyby.api.finding import Finding
from readyby.lifecycle.pods import Pod
from readyby.scaling.observation import Start


@dataclass(frozen=True)
class Replicas:
    pods: tuple[Pod, ...] = ()  # one for each replica: the pod that answers requests
    revision: str | None = None  # None: every pod counts as current

    @property
    def serving(self) -> list[Pod]:
        return [pod for pod in self.pods if pod.serving]

    @property
    def current(self) -> list[Pod]:
        return [pod for pod in self.pods if not pod.leaving and self.revision in (None, pod.revision)]

    @property
    def current_serving(self) -> int:
        return sum(pod.serving for pod in self.current)

    @property
    def outdated(self) -> int:
        return sum(not pod.leaving for pod in self.pods) - len(self.current)

    @property
    def starting(self) -> int:
        """Those on a node that can be expected to become Ready."""
        return sum(pod.scheduled and not (pod.leaving or pod.serving or pod.trouble) for pod in self.pods)

    @property
    def trouble(self) -> Finding | None:
        """The worst that any pod of the current revision has."""
        troubled = [(pod.trouble, pod) for pod in self.current if pod.trouble]
        if not troubled:
            return None
        worst, pod = min(troubled, key=lambda pair: (pair[0].passing, pair[1].created_at, pair[1].name))
        return Finding(worst.reason, f"pod {pod.name}: {worst.message}", worst.passing)


class StartTimer:
    """Times the pods that it sees on their first way to Ready. A later return to Ready is no warm-up."""

    def __init__(self) -> None:
        self._began_at: dict[str, datetime] = {}
        self._gated: set[str] = set()

    def finished(self, pods: Iterable[Pod], now: datetime) -> tuple[Start, ...]:
        starts, began_at, gated = [], {}, set()
        for pod in pods:
            began = now if pod.gated or pod.uid in self._gated else self._began_at.get(pod.uid)
            if pod.gated:
                gated.add(pod.uid)
            if began and pod.ready_at:
                starts.append(Start(pod.ready_at, max(0.0, (pod.ready_at - began).total_seconds())))
            elif pod.trouble and not pod.trouble.passing:
                continue  # the time to fix a mistake says nothing about the next start
            elif began or not (pod.has_started or pod.ready_at):
                began_at[pod.uid] = began or pod.created_at
        self._began_at, self._gated = began_at, gated
        return tuple(starts)
