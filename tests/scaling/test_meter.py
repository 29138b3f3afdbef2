from datetime import timedelta

import pytest

from readyby.api.scaling import Slo
from readyby.scaling.meter import Meter, read
from readyby.scaling.observation import EngineSample, Histogram, Observation
from tests.scaling.timeline import MONDAY


def readings(*ticks, slo=None):
    meter, found = Meter(), []
    for second, samples in ticks:
        seen = Observation(len(samples), len(samples), samples=tuple(samples))
        meter, reading, _ = read(meter, seen, slo or Slo(), 0, MONDAY.timestamp() + second)
        found.append(reading)
    return found


def sample(second, finished, pod="a", running=0, waiting=0, **more):
    return EngineSample(pod, MONDAY + timedelta(seconds=second), running, waiting, finished, **more)


def test_arrivals_are_what_ended_plus_what_piled_up_over_each_pods_own_interval():
    *waiting, reading = readings(
        (5, [sample(0, 100), sample(5, 0, "b")]),
        (12, [sample(10, 120, running=5, waiting=15), sample(5, 0, "b")]),
        (26, [sample(10, 120, running=5, waiting=15), sample(25, 20, "b")]),
    )
    assert waiting == [None, None]
    assert (reading.arrivals, reading.complete) == (4 + 1, True)


def test_goodput_sums_the_misses_of_each_target_interpolated_and_counts_rejections():
    def scrape(second, n):
        first, later = Histogram((1, 2.5), (70 * n, 100 * n), 100 * n), Histogram((0.1,), (95 * n,), 100 * n)
        return second, [
            sample(second, 100 * n, rejected_total=10 * n, time_to_first_token=first, time_per_output_token=later)
        ]

    _, reading = readings(scrape(0, 1), scrape(10, 2), slo=Slo(time_to_first_token_milliseconds=2000))
    assert (reading.late * 10, reading.judged * 10, reading.arrivals * 10) == pytest.approx((10 + 5 + 10, 110, 110))
