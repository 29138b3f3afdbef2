"""What matters about one deferred Job, read from its object."""

import re
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from readyby.api import names

_DURATION = re.compile(r"(?=.)(?:([0-9]{1,4})d)?(?:([0-9]{1,5})h)?(?:([0-9]{1,7})m)?(?:([0-9]{1,8})s)?")
_KUEUE_LABEL = "kueue.x-k8s.io/queue-name"


@dataclass(frozen=True, slots=True)
class Job:
    name: str
    uid: str
    created_at: datetime
    suspended: bool
    has_pods: bool = False  # stopping ones too
    ended: bool = False
    deadline: datetime | None = None
    queued_elsewhere: bool = False  # Kueue suspends and releases it
    mistake: str | None = None

    @classmethod
    def from_object(cls, body: dict[str, Any]) -> "Job":
        metadata, status = body["metadata"], body.get("status", {})
        created_at = datetime.fromisoformat(metadata["creationTimestamp"])
        holding = {condition["type"] for condition in status.get("conditions") or () if condition["status"] == "True"}
        written = metadata.get("annotations", {}).get(names.DEADLINE_ANNOTATION)
        deadline = _deadline(written.strip(), created_at) if written is not None else None
        queued_elsewhere = _KUEUE_LABEL in metadata.get("labels", {})
        mistake = None
        if queued_elsewhere:
            mistake = f"it is also in a queue of Kueue, so Readyby leaves it alone; remove {_KUEUE_LABEL} to defer it"
        elif written is not None and deadline is None:
            mistake = (
                f"{names.DEADLINE_ANNOTATION}: {written[:40]!r} is ignored; give the longest wait, such as 6h or 1h30m,"
                " or a time with its zone, such as 2027-01-04T06:00:00Z"
            )
        return cls(
            name=metadata["name"],
            uid=metadata["uid"],
            created_at=created_at,
            suspended=bool(body["spec"].get("suspend")),
            has_pods=bool(status.get("active") or status.get("terminating")),
            ended="deletionTimestamp" in metadata
            or bool(holding & {"Complete", "Failed", "SuccessCriteriaMet", "FailureTarget"}),
            deadline=deadline,
            queued_elsewhere=queued_elsewhere,
            mistake=mistake,
        )

    @property
    def is_ours_to_move(self) -> bool:
        return not self.ended and not self.queued_elsewhere

    def is_overdue(self, now: datetime) -> bool:
        return self.deadline is not None and now >= self.deadline


def _deadline(text: str, created_at: datetime) -> datetime | None:
    """A duration counts from the Job's creation, so that a CronJob's template can hold it."""
    if parts := _DURATION.fullmatch(text):
        days, hours, minutes, seconds = (int(part or 0) for part in parts.groups())
        return created_at + timedelta(days=days, hours=hours, minutes=minutes, seconds=seconds)
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        return None
    return moment if moment.tzinfo else None
