"""Reads a leader and its workers as one replica."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from readyby.api import names
from readyby.api.finding import Finding
from readyby.lifecycle.pods import Pod


def as_replicas(pods: Sequence[Pod]) -> tuple[Pod, ...]:
    """One for each pod that answers requests, with the GPUs and the troubles of its workers."""
    workers: defaultdict[tuple[str | None, str | None], list[Pod]] = defaultdict(list)
    for pod in pods:
        if pod.role == names.WORKER_ROLE:
            workers[pod.group, pod.revision].append(pod)
    servers = [pod for pod in pods if pod.role == names.SERVER_ROLE]
    replicas = [_whole(pod, workers.pop((pod.group, pod.revision), [])) if pod.group else pod for pod in servers]
    # Workers that outlive their leader still hold GPUs.
    leftovers = (replace(pod, leaving=True, ready_at=None) for group in workers.values() for pod in group)
    return (*replicas, *leftovers)


def _whole(leader: Pod, workers: list[Pod]) -> Pod:
    members = [leader, *workers]
    placed = sum(pod.scheduled for pod in members)
    return replace(
        leader,
        gpus=sum(pod.gpus for pod in members),
        scheduled=placed == len(members),
        lacks_room=any(pod.lacks_room for pod in members),
        crash=next((pod.crash for pod in members if pod.crash), None),
        unready_workers=sum(pod.ready_at is None for pod in workers),
        trouble=None if leader.serving else _trouble(leader, members, placed),
        memory_failure=next((pod.memory_failure for pod in members if pod.memory_failure), None),
    )


def _trouble(leader: Pod, members: Iterable[Pod], placed: int) -> Finding | None:
    troubled = [(pod.trouble, pod) for pod in members if pod.trouble]
    if not troubled:
        return None
    worst, pod = min(troubled, key=lambda pair: pair[0].passing)
    message = worst.message if pod is leader else f"its worker {pod.name}: {worst.message}"
    if placed and not pod.scheduled:
        message = f"its group is half scheduled, with {placed} of its pods holding idle GPUs; {message}"
    return replace(worst, message=message)
