"""The election's timing, on a simulated clock. tests/live/test_failover.py runs it against the API server."""

import asyncio
import copy
import selectors
from types import SimpleNamespace

import pytest

from readyby.cluster import lease as lease_module
from readyby.cluster.client import ApiError
from readyby.cluster.lease import Lease, LeaseLostError


class SkippingLoop(asyncio.SelectorEventLoop):
    """Jumps to the next timer instead of waiting for it."""

    def __init__(self):
        self.now = 1000.0
        selector = selectors.DefaultSelector()
        selector.select = self._skip
        super().__init__(selector)

    def _skip(self, timeout):
        self.now += timeout
        return []

    def time(self):
        return self.now


@pytest.fixture
def loop(monkeypatch):
    with asyncio.Runner(loop_factory=SkippingLoop) as runner:
        monkeypatch.setattr(lease_module, "time", SimpleNamespace(monotonic=runner.get_loop().time))
        yield runner.get_loop()


class Replica:
    """One operator, with a connection to the shared `store` that a test can break."""

    def __init__(self, loop, store, identity):
        self.loop, self.store = loop, store
        self.fault = None
        self.started_at = self.stopped_at = None
        self.lease = Lease(self, "system", "readyby", identity)
        self.task = loop.create_task(self._run())

    async def _run(self):
        await self.lease.acquire()
        self.started_at = self.loop.time()
        try:
            await self.lease.hold()
        except LeaseLostError:
            self.stopped_at = self.loop.time()

    async def _connect(self):
        await asyncio.sleep(3600 if self.fault == "hangs" else 0.01)
        if self.fault == "refused":
            raise ApiError(503, "unavailable")

    async def get(self, ref):
        await self._connect()
        return copy.deepcopy(self.store.get("lease"))

    async def create(self, ref, body):
        await self._connect()
        stored = self.store.get("lease", {"metadata": {}})
        if stored["metadata"].get("resourceVersion") != body["metadata"].get("resourceVersion"):
            raise ApiError(409, "conflict")
        self.store["writes"] = self.store.get("writes", 0) + 1
        self.store["lease"] = body = copy.deepcopy(body)
        body["metadata"]["resourceVersion"] = body["spec"]["renewTime"] = str(self.store["writes"])
        if self.fault == "answers are lost":
            await asyncio.sleep(3600)
        return copy.deepcopy(body)

    replace = create


def wait(loop, seconds):
    loop.run_until_complete(asyncio.sleep(seconds))


def elect(loop, offset_seconds=0.5, standby_identity="b"):
    store = {}
    leader = Replica(loop, store, "a")
    wait(loop, offset_seconds)
    standby = Replica(loop, store, standby_identity)
    wait(loop, 60)
    assert leader.lease.held
    assert standby.started_at is None
    return leader, standby


@pytest.mark.parametrize("offset_seconds", [0.1, 0.7, 1.3, 1.9])
@pytest.mark.parametrize("fault", ["hangs", "refused", "answers are lost"])
def test_a_leader_that_is_cut_off_stops_before_its_successor_starts(loop, fault, offset_seconds):
    leader, standby = elect(loop, offset_seconds)
    leader.fault = fault
    wait(loop, 60)
    assert standby.started_at - leader.stopped_at >= 5
    assert (leader.lease.held, standby.lease.held) == (False, True)


@pytest.mark.parametrize("offset_seconds", [0.1, 0.7, 1.3, 1.9])
def test_a_standby_leads_within_17_seconds_of_a_crash(loop, offset_seconds):
    leader, standby = elect(loop, offset_seconds)
    leader.task.cancel()
    wait(loop, 17.1)
    assert standby.lease.held
    assert standby.store["lease"]["spec"]["leaseTransitions"] == 1


@pytest.mark.parametrize("fault", ["hangs", "refused", "answers are lost"])
def test_a_short_fault_costs_no_leadership(loop, fault):
    leader, standby = elect(loop)
    leader.fault = fault
    wait(loop, 3)
    leader.fault = None
    wait(loop, 60)
    assert (leader.lease.held, standby.started_at) == (True, None)


def test_a_release_hands_over_at_the_next_poll(loop):
    leader, standby = elect(loop)
    leader.task.cancel()
    loop.run_until_complete(leader.lease.release())
    wait(loop, 2.1)
    assert (leader.lease.held, standby.lease.held) == (False, True)


def test_a_standbys_release_leaves_the_leader_alone(loop):
    leader, standby = elect(loop)
    loop.run_until_complete(standby.lease.release())
    assert leader.store["lease"]["spec"]["holderIdentity"] == "a"


@pytest.mark.parametrize("offset_seconds", [0.1, 1.0, 1.9])
def test_deleting_the_lease_makes_no_second_leader(loop, offset_seconds):
    leader, standby = elect(loop, offset_seconds)
    del leader.store["lease"]
    wait(loop, 60)
    assert (leader.lease.held, standby.started_at) == (True, None)


def test_a_shared_identity_makes_no_second_leader(loop):
    elect(loop, standby_identity="a")


def test_a_leader_stops_when_it_finds_another_holder(loop):
    leader, _ = elect(loop)
    leader.store["lease"]["spec"]["holderIdentity"] = "someone"
    leader.store["lease"]["metadata"]["resourceVersion"] = "edited"
    wait(loop, 2.1)
    assert leader.stopped_at is not None


def test_a_frozen_leader_knows_it_at_once_and_writes_nothing_more(loop):
    leader, standby = elect(loop)
    standby.task.cancel()
    writes = leader.store["writes"]
    loop.now += 30
    assert not leader.lease.held
    wait(loop, 1)
    assert leader.stopped_at is not None
    assert leader.store["writes"] == writes
