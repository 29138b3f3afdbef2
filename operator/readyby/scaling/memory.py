"""What the scaler carries from tick to tick, and the part of it that survives a restart in `status.learned`."""

import math
from collections.abc import Callable
from datetime import datetime
from typing import Any, NamedTuple, TypeVar

from readyby.api.base import MAX_REPLICAS
from readyby.scaling.capacity import Learned
from readyby.scaling.demand import Demand, Lengths
from readyby.scaling.forecast import Forecast
from readyby.scaling.gateway import Tally
from readyby.scaling.meter import Meter
from readyby.scaling.pressure import Pressure
from readyby.scaling.timetable import Outlook
from readyby.scaling.warm_up import Starts, WindowReadiness
from readyby.scaling.work import Mix

_VERSION = 1
_RESTORED_MIX_REQUESTS = 1000  # the weight of a stored mix against the requests seen after a restart
_LARGEST = 1e15
_T = TypeVar("_T")


class Memory(NamedTuple):
    """Immutable, and opaque to callers. Rates, queues and holds are not stored: a restart holds the count instead."""

    identity: str = ""
    capacity_basis: str = ""
    starts: Starts = Starts()
    learned: Learned = Learned()
    demand: Demand = Demand()
    forecast: Forecast = Forecast()
    justified_replicas: int | None = None  # the last count that metrics asked for
    last_window: WindowReadiness | None = None
    meter: Meter = Meter()
    gateway: Tally = Tally()
    pressure: Pressure = Pressure()
    holds: tuple[tuple[float, int], ...] = ()  # until when, and how many; falling in replicas
    outlook: Outlook | None = None
    goodput: tuple[float, float] = (0.0, 0.0)  # decaying counts of late and of judged requests
    steering: bool = False
    ticked_at: float = 0.0
    ready_replicas: int = 0

    def to_status(self) -> dict[str, Any]:
        learned, window = self.learned, self.last_window
        limits = {
            "proven": learned.proven,
            "saturation": learned.saturation,
            "latencyLimit": learned.latency_limit,
            "memoryLimit": learned.memory_limit,
            "unavoidable": learned.unavoidable,
        }
        capacity: dict[str, Any] = {key: _short(value) for key, value in limits.items() if 0 < value < math.inf}
        if learned.mix:
            capacity["mix"] = [*map(_short, learned.mix)]
        stored = {
            "identity": self.identity,
            "warmUp": self.starts.seconds and {"seconds": [*self.starts.seconds], "newestAt": self.starts.newest_at},
            "capacity": capacity and capacity | {"basis": self.capacity_basis},
            "mix": self.demand.usual.started and [*map(_short, self.demand.usual_mix)],
            "forecast": self.forecast.variance and {"variance": _short(self.forecast.variance)},
            "lastWindow": window
            and {"name": window.name, "start": window.start.isoformat(), "replicas": window.replicas}
            | ({} if window.late_seconds is None else {"lateSeconds": window.late_seconds}),
        }
        justified = {} if self.justified_replicas is None else {"justifiedReplicas": self.justified_replicas}
        return {"version": _VERSION} | {key: value for key, value in stored.items() if value} | justified

    @classmethod
    def from_status(cls, stored: dict[str, Any] | None) -> "Memory":
        """A part that cannot be read is learned again; the others are kept."""
        if not isinstance(stored, dict) or stored.get("version") != _VERSION:
            return cls()

        def part(key: str, parse: Callable[[Any], _T], otherwise: _T) -> _T:
            try:
                return parse(stored[key])
            except (LookupError, TypeError, ValueError, AttributeError, OverflowError):
                return otherwise

        return cls(
            identity=part("identity", str, ""),
            capacity_basis=part("capacity", lambda capacity: str(capacity["basis"]), ""),
            starts=part("warmUp", _starts, Starts()),
            learned=part("capacity", _learned, Learned()),
            demand=part("mix", _demand, Demand()),
            forecast=part("forecast", _forecast, Forecast()),
            justified_replicas=part("justifiedReplicas", lambda count: int(_number(count, 0, MAX_REPLICAS)), None),
            last_window=part("lastWindow", _window, None),
        )


def _short(value: float) -> float:
    return float(f"{value:.4g}")


def _number(value: Any, least: float = 1e-9, most: float = _LARGEST) -> float:
    if isinstance(value, bool) or not least <= value <= most:
        raise ValueError(value)
    return float(value)


def _starts(stored: Any) -> Starts:
    return Starts(tuple(_number(s, 0, 86_400) for s in stored["seconds"]), _number(stored["newestAt"], 0))


def _learned(stored: Any) -> Learned:
    saturation, latency_limit, memory_limit = (
        _number(stored[key]) if key in stored else math.inf for key in ("saturation", "latencyLimit", "memoryLimit")
    )
    mix = Mix(*map(_number, stored["mix"])) if "mix" in stored else None
    proven, unavoidable = _number(stored.get("proven", 0), 0), _number(stored.get("unavoidable", 0), 0, 1)
    return Learned(proven, saturation, latency_limit, memory_limit, mix, unavoidable)


def _demand(stored: Any) -> Demand:
    mix = Mix(*map(_number, stored))
    return Demand(usual=Lengths.of(mix, _RESTORED_MIX_REQUESTS), mix=mix, usual_mix=mix)


def _forecast(stored: Any) -> Forecast:
    return Forecast(variance=_number(stored["variance"], 0, 100))


def _window(stored: Any) -> WindowReadiness:
    start = datetime.fromisoformat(stored["start"])
    if start.tzinfo is None:
        raise ValueError(start)
    late_seconds = _number(stored["lateSeconds"], 0) if "lateSeconds" in stored else None
    return WindowReadiness(str(stored["name"]), start, int(_number(stored["replicas"], 0, MAX_REPLICAS)), late_seconds)
