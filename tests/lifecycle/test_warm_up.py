from dataclasses import replace
from datetime import timedelta

from readyby.lifecycle.warm_up import latest_warm_up
from tests.builders import NOW, pod_of, stamp


def started(scheduled, running, ready, restarts=0):
    container = {"state": {"running": {"startedAt": stamp(running)}}, "restartCount": restarts}
    conditions = [{"type": "PodScheduled", "status": "True", "lastTransitionTime": stamp(scheduled)}]
    return pod_of(ready_at=ready, container=container, conditions=conditions)


def test_the_parts_add_up_and_the_longest_has_its_cure():
    timed = latest_warm_up([started(40, 155, 300)], None, has_cache=False)
    assert (timed.waiting_for_node_seconds, timed.image_pull_seconds, timed.load_seconds) == (40, 115, 145)
    assert timed.total_seconds == 300 and "cacheClaimName" in timed.longest


def test_only_a_newer_pods_first_try_replaces_it():
    timed = latest_warm_up([started(1, 2, 30)], None, has_cache=False)
    later = NOW + timedelta(seconds=1)
    for pods in ([], [started(1, 2, 9000)], [replace(started(1, 2, 50, restarts=1), created_at=later)]):
        assert latest_warm_up(pods, timed, has_cache=False) is timed
    assert latest_warm_up([replace(started(1, 2, 50), created_at=later)], timed, has_cache=False).total_seconds == 49


def test_a_node_whose_clock_is_behind_gives_no_negative_time():
    assert latest_warm_up([started(10, 5, 30)], None, has_cache=False).image_pull_seconds == 0
