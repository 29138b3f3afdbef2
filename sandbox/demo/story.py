"""What the demo sets out to show, judged on what the cluster did."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from sandbox.demo.script import Script

WINDOW_REPLICAS = 5  # 18 req/s at 5 a replica, plus 1 spare
_FROM_METRICS = ("Demand", "Forecast", "Pressure", "MaxReplicas")


@dataclass(frozen=True)
class Moment:
    at: datetime
    requested: int  # on the Deployment
    ready: int  # counted from its pods
    reason: str
    message: str
    requests_per_second: float = 0
    waiting: float | None = None
    on_time_percent: float | None = None


@dataclass(frozen=True)
class Promise:
    text: str
    evidence: str | None  # None: it has not happened


def promises(script: Script, moments: Sequence[Moment]) -> list[Promise]:
    before = [moment for moment in moments if moment.at <= script.opens_at]
    early = next((m for m in before if m.requested >= WINDOW_REPLICAS and m.reason == "Timetable"), None)
    was_low = early is not None and any(0 < m.requested < WINDOW_REPLICAS for m in before if m.at < early.at)
    opened = len(before) < len(moments) and bool(before) and before[-1].ready >= WINDOW_REPLICAS

    after = [moment for moment in moments if moment.at > script.opens_at]
    raised = next((m for m in after if m.requested > WINDOW_REPLICAS and m.reason in _FROM_METRICS), None)
    peak = max((moment.ready for moment in after), default=0)
    answered = raised is not None and raised.at < script.quiet_at and peak > WINDOW_REPLICAS
    shrunk = next((m for m in after if m.at > script.quiet_at and max(m.requested, m.ready) < WINDOW_REPLICAS), None)
    return [
        Promise(
            "Replicas are requested before the window",
            f"{early.requested} at {(script.opens_at - early.at).total_seconds():.0f} s before it opened"
            if early and was_low
            else None,
        ),
        Promise("They are Ready when it opens", f"{before[-1].ready} Ready" if opened else None),
        Promise(
            "A burst above plan is answered from Prometheus",
            f"{raised.reason} raised the count, and {peak} became Ready" if raised and answered else None,
        ),
        Promise("The fleet shrinks afterwards", f"from {peak} to {shrunk.requested}" if shrunk and answered else None),
    ]
