"""Notices another writer of the replica count, so that the operator reports it instead of fighting it."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from readyby.api import names
from readyby.api.finding import Finding
from readyby.api.reasons import Reason

# These put back what Git says, every time, so once is proof. A person's `kubectl scale` is simply corrected.
_GITOPS_MANAGERS = ("argocd", "kustomize-controller", "helm-controller")
_CHANGES_THAT_MAKE_A_RIVAL = 3
_WITHIN = timedelta(minutes=10)
# Each new try may start or stop a replica for nothing, so the pauses grow.
_FIRST_PAUSE = timedelta(minutes=10)
_LONGEST_PAUSE = timedelta(hours=6)


class Contention:
    def __init__(self) -> None:
        self._written: int | None = None
        self._overwritten_at: list[datetime] = []
        self._pause = _FIRST_PAUSE
        self._rival: tuple[str, datetime] | None = None

    def wrote(self, replicas: int) -> None:
        self._written = replicas

    def rival(self, requested: int, writers: Sequence[str], now: datetime) -> Finding | None:
        """`writers` are the other field managers of the count, which is `requested` now."""
        if self._written not in (None, requested):
            self._written = None
            self._overwritten_at = [*(at for at in self._overwritten_at if now - at < _WITHIN), now]
            is_gitops = any(writer.startswith(_GITOPS_MANAGERS) for writer in writers)
            if is_gitops or len(self._overwritten_at) >= _CHANGES_THAT_MAKE_A_RIVAL:
                self._rival = (", ".join(writers) or "another writer", now + self._pause)
                self._pause = min(2 * self._pause, _LONGEST_PAUSE)
        if self._rival is None or now >= self._rival[1]:
            return None
        who, until = self._rival
        return Finding(
            Reason.COMPETING_WRITER,
            f"{who} overwrote the count that Readyby set, so Readyby leaves it alone until {until:%Y-%m-%d %H:%M} UTC"
            " or the next edit of this object. Remove `replicas` from the workload's manifest, or use"
            f" scaling.mode: Advisory; to set a count by hand, use the annotation {names.OVERRIDE_ANNOTATION}",
        )
