from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from readyby.traffic.lengths import LengthCounts

LENGTHS = st.none() | st.integers(0, 9) | st.just(10**9)


@given(st.lists(st.lists(st.tuples(LENGTHS, LENGTHS), max_size=4), max_size=5))
def test_short_long_and_unknown_lengths_are_all_counted(chunks):
    counts = LengthCounts()
    for chunk in chunks:
        counts.add([i for i, _ in chunk], [o for _, o in chunk])
    pairs = [pair for chunk in chunks for pair in chunk]
    whole = [pair for pair in pairs if None not in pair]
    lengths = counts.finish()
    assert dict(lengths.inputs) == Counter(i for i, _ in pairs if i is not None)
    assert dict(lengths.outputs) == Counter(o for _, o in pairs if o is not None)
    assert dict(lengths.totals) == Counter(map(sum, whole))
    assert dict(lengths.steps) == {total: sum(o for i, o in whole if i + o == total) for total in lengths.totals}


def test_a_log_may_lack_one_of_the_lengths():
    counts = LengthCounts()
    counts.add((), [3, None, 3])
    lengths = counts.finish()
    assert (lengths.inputs, lengths.outputs, lengths.totals) == ({}, {3: 2}, {})
