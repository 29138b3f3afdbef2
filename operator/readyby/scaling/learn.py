"""Folds one observation into the memory. Nothing here chooses a count."""

from readyby.scaling import capacity, demand, forecast, pressure
from readyby.scaling.memory import Memory
from readyby.scaling.meter import Reading
from readyby.scaling.observation import Observation
from readyby.scaling.pace import Pace
from readyby.scaling.policy import Policy
from readyby.scaling.work import ASSUMED_MIX

_GOODPUT_PACES = 12.0  # of the goodput that is reported


def still_valid(memory: Memory, policy: Policy) -> Memory:
    """Forgets what held only for another model, GPU, layout, target or stated capacity. Traffic is still traffic."""
    if memory.identity != policy.identity:
        fresh = Memory()
        memory = memory._replace(
            identity=policy.identity,
            starts=fresh.starts._replace(newest_at=memory.starts.newest_at),
            learned=fresh.learned,
        )
    if memory.capacity_basis != policy.capacity_basis:
        memory = memory._replace(capacity_basis=policy.capacity_basis, learned=capacity.Learned())
    return memory


def learn(memory: Memory, policy: Policy, seen: Observation, reading: Reading, pace: Pace, now: float) -> Memory:
    replica = memory.learned.work_per_second(policy.prior, memory.demand.usual_mix)
    assumed = policy.prior.mix(ASSUMED_MIX)
    wanted = demand.observe(memory.demand, reading, pace, replica / memory.demand.mix.work, assumed)
    replica = memory.learned.work_per_second(policy.prior, wanted.usual_mix)
    thresholds = pressure.Thresholds.of(policy.signals, policy.slo, replica / wanted.mix.work)
    if seen.rolling_out or (reading.lopsided and (reading.waiting or reading.late)):
        learned = capacity.interrupt(memory.learned)
    else:
        judge = capacity.Judge(policy.slo, thresholds, pace, replica, wanted.mix, wanted.usual_mix)
        learned = capacity.observe(memory.learned, reading, judge)
        replica = learned.work_per_second(policy.prior, wanted.usual_mix)
    load = wanted.work_per_second / replica
    keep = 1 - pace.weight(reading.seconds, _GOODPUT_PACES) if reading.judged else 1.0
    late, judged = memory.goodput
    return memory._replace(
        demand=wanted,
        learned=learned,
        pressure=pressure.observe(memory.pressure, reading, thresholds, pace, seen.ready_replicas, load, now),
        forecast=forecast.observe(memory.forecast, wanted, 0.0, replica, reading.seconds, pace, now),
        goodput=(late * keep + reading.late * reading.seconds, judged * keep + reading.judged * reading.seconds),
    )
