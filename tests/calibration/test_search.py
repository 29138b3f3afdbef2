from hypothesis import given
from hypothesis import strategies as st

from readyby.calibration.search import Step, Tried, next_step


def search(passes, start_rate=1.0):
    tried, steps = {}, []
    while step := next_step(tried, start_rate, start_rate / 8):
        steps.append(step)
        full_runs = (tried[step.rate].full_runs if step.rate in tried else 0) + step.is_full
        tried[step.rate] = Tried(full_runs, passes(step.rate, full_runs))
        assert len(steps) < 40
    return tried, steps


@given(st.floats(0.13, 5000))
def test_the_search_ends_just_under_the_limit_on_a_rate_that_passed_twice(limit):
    tried, steps = search(lambda rate, _: rate <= limit)
    best = max(rate for rate, result in tried.items() if result.passed)
    assert limit / 1.06 <= best <= limit
    assert tried[best].full_runs == 2
    assert sum(step.is_full for step in steps) <= 7


def test_a_lucky_pass_is_given_up_when_it_does_not_repeat():
    tried, _ = search(lambda rate, full_runs: rate <= (5.5 if full_runs < 2 else 5))
    assert 4.7 <= max(rate for rate, result in tried.items() if result.full_runs == 2 and result.passed) <= 5


def test_a_short_run_that_misses_narrowly_gets_a_full_one():
    assert next_step({2: Tried(0, passed=False, narrowly=True)}, 2, 0.1) == Step(2, is_full=True)
