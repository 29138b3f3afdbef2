import pytest
from hypothesis import given
from hypothesis import strategies as st

from sandbox.engine.scheduler import Scheduler, Sequence


def scheduler_with(*sequences, blocks=1000, max_sequences=8, budget=100, **options):
    scheduler = Scheduler(blocks, 16, max_sequences, budget, **options)
    for sequence in sequences:
        scheduler.add(sequence)
    return scheduler


def step(scheduler):
    batch = scheduler.schedule()
    scheduler.complete(batch)
    return batch.tokens


def test_a_long_prompt_is_prefilled_in_chunks_beside_a_running_stream():
    running, long = Sequence(10, 50), Sequence(250, 5)
    scheduler = scheduler_with(running)
    step(scheduler)
    scheduler.add(long)
    assert [step(scheduler) for _ in range(4)] == [{running: 1, long: tokens} for tokens in (99, 99, 52, 1)]
    assert long.generated_tokens == 2


def test_requests_beyond_max_num_seqs_wait():
    scheduler = scheduler_with(*(Sequence(1, 5) for _ in range(5)), max_sequences=2)
    step(scheduler)
    assert (len(scheduler.running), len(scheduler.waiting)) == (2, 3)


def test_a_full_cache_preempts_the_newest_which_then_recomputes_everything():
    first, second = Sequence(30, 30), Sequence(30, 30)
    scheduler = scheduler_with(first, second, blocks=5)
    while not second.preemptions:
        step(scheduler)
    assert (scheduler.running, scheduler.waiting, second.generated_tokens) == ([first], [second], 3)
    while not first.finished:
        step(scheduler)
    assert step(scheduler) == {second: 33}


@pytest.mark.parametrize("by_priority", [False, True])
def test_priority_counts_only_under_its_policy(by_priority):
    batch_work, urgent = Sequence(1, 1, priority=10), Sequence(1, 1)
    scheduler = scheduler_with(batch_work, urgent, max_sequences=1, by_priority=by_priority)
    assert list(step(scheduler)) == [urgent if by_priority else batch_work]


@given(
    st.lists(st.tuples(st.integers(1, 80), st.integers(1, 48), st.integers(0, 2), st.booleans()), max_size=12),
    st.integers(9, 30),
    st.integers(1, 8),
    st.integers(8, 120),
    st.booleans(),
)
def test_every_request_finishes_within_the_limits(requests, blocks, max_sequences, budget, by_priority):
    scheduler = scheduler_with(blocks=blocks, max_sequences=max_sequences, budget=budget, by_priority=by_priority)
    arriving = [(Sequence(prompt, output, priority), leaves) for prompt, output, priority, leaves in requests]
    staying = [sequence for sequence, leaves in arriving if not leaves]
    while arriving or scheduler.running or scheduler.waiting:
        sequence, leaves = arriving.pop() if arriving else (None, False)
        if sequence:
            scheduler.add(sequence)
        batch = scheduler.schedule()
        assert 0 < sum(batch.tokens.values()) <= budget
        assert len(scheduler.running) <= max_sequences
        if leaves:
            scheduler.remove(sequence)
        scheduler.complete(batch)
        assert 0 <= scheduler.free_blocks == blocks - 1 - sum(each.blocks for each in scheduler.running)
        assert all(each.computed_tokens <= each.blocks * 16 for each in scheduler.running)
    assert all(sequence.generated_tokens == sequence.max_tokens for sequence in staying)
    assert scheduler.cache_usage == 0
