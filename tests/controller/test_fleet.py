"""Which reconcilers run, whatever order the watch's events come in."""

import pytest

from readyby.controller import fleet as fleet_module
from readyby.controller.fleet import Fleet


@pytest.fixture
def running(monkeypatch):
    uids = set()

    class Reconciler:
        def __init__(self, context, body, on_gone):
            self.uid = body["metadata"]["uid"]
            uids.add(self.uid)

        def update(self, body):
            pass

        def stop(self):
            uids.remove(self.uid)

    monkeypatch.setattr(fleet_module, "Reconciler", Reconciler)
    return uids


def body(uid, version):
    return {"metadata": {"namespace": "team", "name": "assistant", "uid": uid, "resourceVersion": str(version)}}


def test_late_events_of_a_deleted_namesake_leave_its_successor_running(running):
    fleet = Fleet(None)
    for uid, version, deleted in [("old", 1, False), ("new", 4, False), ("old", 2, False), ("old", 3, True)]:
        fleet.saw(body(uid, version), deleted=deleted)
    assert running == {"new"} and fleet.versions(None) == {"new": "4"}


def test_what_is_forgotten_leaves_nothing_behind(running):
    fleet = Fleet(None)
    fleet.saw(body("gone", 1), deleted=False)
    assert fleet.versions("another") == {}
    fleet.forget(fleet.versions("team"))
    assert not running and not fleet.versions(None)
