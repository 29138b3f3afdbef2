"""Spares a calm deployment the ticks on which the scaler would read nothing, which are most of a large fleet's."""

import time
from dataclasses import dataclass

from readyby.controller.report import Report
from readyby.scaling.pace import Pace
from readyby.sources.engine_metrics import Scrapes

_LONGEST_SECONDS = 15


@dataclass(frozen=True, slots=True)
class Rest:
    until: float = 0.0  # monotonic
    namespace: str = ""
    pods: tuple[str, ...] = ()

    @classmethod
    def after(cls, report: Report, *, has_jobs: bool) -> "Rest":
        """Until the scaler's next reading. A gateway's queue, a Job and an override's end are not left that long."""
        workload, count = report.workload, report.count
        if not (count and report.policy and workload.ref and workload.is_settled):
            return cls()
        is_watched = has_jobs or workload.gateways or report.policy.override or count.obstacle
        if is_watched or count.decision.metrics.state != "fresh":
            return cls()
        seconds = min(Pace.of(count.decision.warm_up_seconds, None).reading_seconds, _LONGEST_SECONDS)
        return cls(time.monotonic() + seconds, workload.ref.namespace, tuple(p.name for p in workload.replicas.serving))

    def is_over(self, scrapes: Scrapes | None) -> bool:
        return time.monotonic() >= self.until or not self.is_calm(scrapes)

    def is_calm(self, scrapes: Scrapes | None) -> bool:
        return scrapes is not None and all(scrapes.is_calm(self.namespace, pod) for pod in self.pods)
