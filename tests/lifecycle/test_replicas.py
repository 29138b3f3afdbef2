from datetime import timedelta

from readyby.lifecycle.replicas import FailureMemory, Replicas, StartTimer
from tests.builders import NOW, died, pod_of


def warm_ups(*sightings):
    timer = StartTimer()
    starts = [start for seconds, pod in sightings for start in timer.finished([pod], NOW + timedelta(seconds=seconds))]
    return [start.warm_up_seconds for start in starts]


def test_a_start_runs_from_creation_so_that_waiting_for_a_node_counts():
    assert warm_ups(
        (1, pod_of(node=None)), (200, pod_of()), (500, pod_of(ready_at=498)), (505, pod_of(ready_at=498))
    ) == [498]


def test_waiting_for_quota_is_left_out():
    gated = pod_of(node=None, schedulingGates=[{"name": "kueue"}])
    assert warm_ups((1, gated), (900, pod_of(node=None)), (950, pod_of()), (1200, pod_of(ready_at=1200))) == [300]


def test_a_return_to_ready_and_a_start_that_needed_fixing_teach_nothing():
    unready = pod_of(container={"started": True})
    assert warm_ups((9000, pod_of(ready_at=300)), (9010, unready), (9020, pod_of(ready_at=9020))) == []
    assert warm_ups((1, pod_of()), (60, pod_of(container=died("no token"))), (7000, pod_of(ready_at=7000))) == []


def test_only_healthy_pods_on_a_node_are_supply_and_old_ones_are_not_current():
    pods = (
        pod_of("old", ready_at=5, revision="old"),
        pod_of("loading"),
        pod_of("pending", node=None),
        pod_of("crashing", container=died("boom")),
    )
    replicas = Replicas(pods, "new")
    assert (len(replicas.serving), replicas.current_serving, replicas.outdated, replicas.starting) == (1, 0, 1, 1)
    assert replicas.trouble.message.startswith("pod crashing: ")


def test_a_download_that_fills_the_nodes_disk_is_reported_until_it_is_old_news():
    ended = {"reason": "Evicted", "message": "The node was low on resource: ephemeral-storage. "}
    replicas = Replicas((pod_of("evicted", ended=ended), pod_of("successor")), "new")
    failure = FailureMemory().recall(replicas, NOW + timedelta(minutes=5))
    assert "low on resource: ephemeral-storage" in failure.message and "cacheClaimName" in failure.message
    assert FailureMemory().recall(replicas, NOW + timedelta(days=1)) is None


def test_a_pod_with_our_labels_alone_is_no_endless_rollout():
    replicas = Replicas((pod_of(ready_at=5, revision=None, node=None),), "new")
    assert (replicas.current_serving, replicas.outdated) == (1, 0)
