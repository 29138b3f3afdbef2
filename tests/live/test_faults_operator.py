"""The operator itself is killed, cut off or given a wrong clock, with traffic flowing."""

from datetime import UTC, datetime, timedelta

from sandbox.faults.api_server import refuse
from sandbox.faults.proxy import disconnect, hang, only
from tests.live.faults import BUSY, HELD, Busy, outlasting_the_hold, rigged
from tests.live.llm import Llm, wait_ticks
from tests.live.test_scaling import one_off


def test_a_kill_between_two_writes_and_a_stepped_clock_lower_nothing(sandbox, installation, namespace, start_operator):
    with rigged(sandbox, installation, start_operator) as rig, Busy(sandbox, namespace) as busy:
        busy.wait_ready().wait_condition("MetricsAvailable")
        busy.wait(lambda: "justifiedReplicas" in busy.status["learned"])
        half_made = Llm(sandbox, namespace, "half-made")

        async def hang_after_scaling(request):
            if "/scale" in request.path:
                scaled.append(request)
            elif scaled:
                await hang(request)

        scaled = []
        with (
            rig.api.fault(only(lambda request: "/assistant/" in request.path, hang_after_scaling)),
            rig.api.fault(only(lambda request: request.method == "PATCH" and "/services/" in request.path, hang)),
        ):
            half_made.apply().wait(lambda: half_made.get("Deployment"))
            busy.patch(capacity={"requestsPerSecond": 0.1})  # so that the first step is the whole way
            busy.start_traffic().wait_until_held()
            rig.operator.kill()
        assert busy.get()["status"]["learned"]["justifiedReplicas"] < HELD

        with rig.prometheus.fault(disconnect):
            busy.patch(capacity=BUSY["capacity"])
            rig.operator.start()
            with outlasting_the_hold():
                busy.wait_decision("MetricsMissing", HELD)
                assert half_made.wait_ready().get("Service")
            busy.check()
        busy.wait_until_measured()

        for hours in (6, -6):
            rig.set_clock(hours * 3600)
            wait_ticks(rig.operator, 4)
            busy.wait_until_measured().check()
        # No hold from the time when the clock was ahead is left to run for twelve hours.
        busy.stop_traffic()
        busy.wait(lambda: busy.requested < HELD, 90)


def test_an_operator_that_loses_its_lease_stops_and_its_successor_opens_the_window(
    sandbox, installation, namespace, start_operator
):
    with rigged(sandbox, installation, start_operator, elect=True) as rig, Busy(sandbox, namespace) as busy:
        planned = Llm(sandbox, namespace, "planned").apply()
        busy.start_traffic().wait_until_held()
        pod = planned.wait_ready().serving()

        # Windows open on the minute, so the operator's clock is set to just before one.
        opens_at = (datetime.now(UTC) + timedelta(minutes=2)).replace(second=0, microsecond=0)
        rig.set_clock((opens_at - datetime.now(UTC)).total_seconds() - 24)
        planned.patch(scaling={"maxReplicas": 2, "warmUpSeconds": 1, "timetables": one_off(opens_at, replicas=2)})
        planned.wait(lambda: planned.status["nextChange"])
        with rig.api.fault(refuse(500, "/leases")):
            sandbox.wait_for(lambda: not rig.operator.running)
        assert rig.operator.exit_code == 1 and "was not renewed" in rig.operator.log
        busy.check()
        assert planned.requested == 1

        rig.operator.start()  # it waits 15 s for the Lease, and by then the window is open
        planned.wait_decision("Timetable", 2)
        assert planned.wait_ready(2).serving() > pod
        assert planned.wait(lambda: planned.status["lastWindow"])["onTime"] is False
        busy.wait_until_measured()
        assert rig.operator.stop() == 0  # which frees the Lease for later tests
