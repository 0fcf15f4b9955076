"""Reports, made from statistics that are written out here."""

import json

import pytest

import libnpu
from libnpu._report.tally import Launch, make_report
from npu_visa.binary import Code
from npu_visa.dtypes import U8
from npu_visa.program import Buffer, Role
from npu_visa.wire import seal

BUFFERS = [Buffer("x", Role.INPUT, U8, (256,)), Buffer("y", Role.OUTPUT, U8, (256,))]
# It has one source, which is empty, and no operands or kernels.
CODE = Code(BUFFERS, [], {}, seal([bytes([1, 0, 0, 0, 0, 0, 0])]))


def work(cycles, macs=0, read=0, written=0):
    return {
        "cycles": cycles,
        "instructions": 1,
        "macs": macs,
        "padded_macs": 2 * macs,
        "vector_elements": 0,
        "hbm_read_bytes": read,
        "hbm_written_bytes": written,
        "l2_read_bytes": 0,
        "l2_written_bytes": 0,
        "noc_bytes": 0,
        "host_bytes": 0,
    }


def statistics(program, cycles, peak, scope="mlp"):
    """A launch of 20 cycles, and one kernel that takes the rest."""
    kernel = work(cycles - 20, macs=4000, read=512, written=256)
    place = {"file": "/src/model.py", "line": 7}
    stalls = {"dma_in": 30, "barrier": 10}
    return kernel | {
        "program": program,
        "cycles": cycles,
        "timing_only": False,
        "sram_peak_bytes": peak,
        "hbm_peak_bytes": 4 * peak,
        "l2_peak_bytes": 0,
        "host_peak_bytes": 0,
        "lacking": [],
        "hbm_least_bytes": 512,
        "activity": {"matrix_macs": [1000, 2000, 1000], "sram_bytes": 3000},
        "timeline": [],
        "kernels": [
            work(20) | {"index": -1, "name": "launch", "note": "", "file": "", "line": 0},
            kernel
            | {"index": 0, "name": "dot", "note": "", "busy": {"matrix": 50}}
            | place
            | {"communicates": False, "runs": 1, "cores": 2, "dram_busy": 0}
            | {"total_busy": {"matrix": 100, "vector": 0, "dma_in": 0, "dma_out": 0}},
        ],
        "sources": [
            work(20) | {"index": -1, "op": "launch", "scope": "", "file": "", "line": 0},
            kernel | {"index": 0, "op": "dot_general", "scope": scope} | place,
        ],
        "computations": [(0, 0, 4000)],
        "traffic": [(0, 0, 512, 0, 0), (0, 1, 0, 256, 0)],
        "engines": [
            {"core": core, "engine": "matrix", "busy": 50, "stalled": stalls, "idle": cycles - 90}
            for core in range(2)
        ],
        "chips": 1,
        "links": [],
        "noc_links": [],
        "host_callbacks": [],
        "assumptions": [],
    }


@pytest.fixture
def report():
    launches = [
        Launch(statistics("first", 100, 2048), CODE, 3),
        Launch(statistics("second", 700, 512), CODE),
    ]
    return make_report(libnpu.load_target("tiny"), launches)


def test_work_adds_up_and_peaks_do_not(report):
    assert (report.launches, report.cycles, report.seconds) == (4, 1000, 10e-6)
    assert (report.macs, report.hbm_bytes) == (16_000, 3072)
    assert (report.sram_peak_bytes, report.hbm_peak_bytes) == (2048, 8192)
    assert report.engines[1].stalled == {"dma_in": 120, "barrier": 40}


def test_programs_share_lines_but_not_kernels(report):
    assert [(row.op, row.cycles) for row in report.lines] == [("dot_general", 920), ("launch", 80)]
    products = [(row.program, row.cycles) for row in report.kernels if row.name == "dot"]
    assert products == [("second", 680), ("first", 240)]


def test_the_table(report, golden):
    golden.check(str(report))


def test_names_cannot_steer_the_terminal():
    launch = Launch(statistics("main", 100, 64, scope="a\x1b[2J\nb"), CODE)
    assert "a?[2J?b" in str(make_report(libnpu.load_target("tiny"), [launch]))


def test_json_has_its_version_and_target_and_reads_back(report):
    data = json.loads(report.to_json())
    assert (data["version"], data["cycles"], data["hbm_bytes"]) == (1, 1000, 3072)
    assert (data["target"]["name"], data["target"]["keys"]["matrix.rows"]) == ("tiny", 8)
    assert libnpu.Report.from_json(report.to_json()) == report


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": "other"}, "not a report"),
        ({"version": 2}, "has format version 2, and this release reads up to 1"),
        ({"cycles": "many"}, "'cycles' is 'many'"),
        ({"kernels": [{}]}, "has no 'cycles'"),
        ({"target": None}, "damaged"),
    ],
)
def test_other_json_is_refused(report, change, message):
    with pytest.raises(ValueError, match=message):
        libnpu.Report.from_json(json.dumps(json.loads(report.to_json()) | change))
