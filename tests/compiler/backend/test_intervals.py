from hypothesis import given
from hypothesis import strategies as st

from npu_compiler.backend.allocation.intervals import Intervals

runs = st.tuples(st.integers(0, 24), st.integers(0, 24))


@given(st.lists(runs, max_size=8), runs)
def test_intervals_behave_as_a_set(added, asked):
    intervals, points = Intervals(), set()
    for run in added:
        intervals.add(*run)
        points.update(range(*run))
    assert [point for run in intervals for point in range(*run)] == sorted(points)
    assert len(intervals) == sum(point - 1 not in points for point in points)
    assert intervals.overlaps(*asked) == (not points.isdisjoint(range(*asked)))
