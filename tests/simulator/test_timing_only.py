"""What a timing-only run knows, and what it does about the rest."""

import numpy as np
import pytest

from libnpu import _native
from libnpu._native import SimulatorError

# Each trip takes 1000 vector elements, which is how the tests count them.
PRELUDE = """
    .input n i32[]
    .input x f32[64,8]
    .constant table i32[4]
    .data 7, 5, 3, 1
    .scratch s i32[4]
    .kernel k
    .tile t i32[4]
    .tile work f32[1000]
        load i32[]@t, i32[]@n
"""
# Its indices are 2, 0, -2 and -4, so it writes 7 and 5 and skips the rest.
SCATTER = """
        load i32[4]@work, i32[4]@table
        vsub i32[4]@t, i32[4]@work, i32(5)
        scatter i32[4:0]@s, i32[4]@work, i32[4]@t
"""
TRIP = "vneg f32[1000]@work, f32[1000]@work"
TEST_AT_TOP = f"""
        ld count, i32[]@t
        mov i, 0
    again:
        bge i, count, done
        {TRIP}
        add i, i, 1
        jump again
    done:
"""
TEST_AT_BOTTOM = f"""
        ld count, i32[]@t
    again:
        {TRIP}
        sub count, count, 1
        blt 0, count, again
"""
CONDITION = f"""
        ld flag, i32[]@t
        bne flag, 0, done
        {TRIP}
    done:
"""


def trips(statistics):
    return statistics["vector_elements"] // 1000


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ("", 2),
        ("vmul i32[]@t, i32[]@t, i32(3)", 6),
        ("load i32[4]@t, i32[4]@table \n radd i32[4:0]@t, i32[4]@t, 0", 16),
        ("vadd i32[]@t+4, i32(4), i32(4) \n radd i32[0:0]@t, i32[0]@t, 0", 2),
        ("gather i32[]@t, i32[]@table, i32[]@t", 3),
        (SCATTER + "load i32[]@t, i32[]@s+8", 7),
        (SCATTER + "load i32[]@t, i32[]@s", 5),
        (SCATTER + "scatter i32[2]@s, i32[2:0]@work+8, i32[2:0]@t+4 \n load i32[]@t, i32[]@s+4", 3),
        ("st i32[]@t+4, 9 \n store i32[]@s+8, i32[]@t+4 \n load i32[]@t, i32[]@s+8", 9),
        ("vconvert f32[]@t, i32[]@t \n vexp f32[]@t, f32[]@t \n vconvert i32[]@t, f32[]@t", 7),
    ],
)
def test_known_values_reach_registers(assemble, steps, expected):
    program = assemble(PRELUDE + steps + TEST_AT_TOP)
    _, estimated = _native.run(program, [np.int32(2)], timing_only=True)
    _, full = _native.run(program, [np.int32(2), np.zeros((64, 8), np.float32)])
    assert trips(estimated) == expected
    assert estimated == full | {"timing_only": True}


@pytest.mark.parametrize(
    "steps",
    [
        "load i32[]@t, i32[]@x",
        "vadd i32[]@t, i32[]@t, i32[]@work",
        "store i32[]@s, i32[]@t \n recv i32[4]@s, 0 \n load i32[]@t, i32[]@s",
        "store i32[]@s, i32[]@t \n scatter i32[]@s, i32[]@t, i32[]@work \n load i32[]@t, i32[]@s",
        SCATTER + "scatter i32[]@s, i32[]@work+16, i32[]@t+4 \n load i32[]@t, i32[]@s",
        "ld r, i32[]@work \n add r, r, 1 \n st i32[]@t, r",
    ],
)
def test_unknown_data_replaces_what_was_known(estimate, steps):
    with pytest.raises(SimulatorError, match="--trip-count"):
        estimate(PRELUDE + steps + TEST_AT_TOP, np.int32(2))


@pytest.mark.parametrize("loop", [TEST_AT_TOP, TEST_AT_BOTTOM])
def test_a_stated_trip_count_gives_the_cycles_of_a_known_one(estimate, loop):
    known = estimate(PRELUDE + loop, np.int32(5))
    for key in ("*", "k"):
        stated = estimate(PRELUDE + loop, trip_counts={key: 5})
        assert (trips(stated), stated["cycles"]) == (5, known["cycles"])
        assert "an unknown branch went as stated" in stated["assumptions"][0]


def test_the_error_names_the_option_that_settles_it(estimate):
    with pytest.raises(SimulatorError, match=r"trip_counts=\{'3': N\}.*instruction 3 \(bge\)"):
        estimate(PRELUDE + TEST_AT_TOP, branches={"*": False})
    assert trips(estimate(PRELUDE + TEST_AT_TOP, trip_counts={"*": 9, "k": 8, "3": 4})) == 4

    with pytest.raises(SimulatorError, match=r"branches=\{'2': True\} or --branch 2=true"):
        estimate(PRELUDE + CONDITION, trip_counts={"*": 3})
    assert trips(estimate(PRELUDE + CONDITION, branches={"2": True})) == 0
    assert trips(estimate(PRELUDE + CONDITION, branches={"*": False})) == 1


@pytest.mark.parametrize("bias", [0, -1])
def test_an_unknown_offset_counts_as_zero(estimate, bias):
    statistics = estimate(
        f"{PRELUDE} ld row, i32[]@t \n add row, row, {bias} \n mul row, row, 32 \n"
        "load f32[8]@work, f32[8]@x+row"
    )
    assert statistics["hbm_read_bytes"] == 16 + 32
    (assumption,) = statistics["assumptions"]
    assert assumption.startswith("an unknown offset counted as 0 (1 time) at instruction 4 (load)")


def test_unknown_indices_count_as_distinct_rows(estimate):
    statistics = estimate(PRELUDE + "gather f32[4,8]@work, f32[4,8:0,1]@x, i32[4,8:1,0]@t")
    assert statistics["hbm_read_bytes"] == 16 + 4 * 32
    assert "unknown indices counted as distinct rows" in statistics["assumptions"][0]


def test_host_callbacks_are_counted_but_not_called(estimate):
    statistics = estimate(PRELUDE + "send 1, i32[4]@s", send=pytest.fail)
    assert [row["count"] for row in statistics["host_callbacks"]] == [1]
