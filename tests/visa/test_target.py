"""Target files and overrides, as people write them."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from npu_visa import binary
from npu_visa.errors import TargetError
from npu_visa.program import Program
from npu_visa.target import KEYS, built_in_targets, load_target, make_target

TINY = load_target("tiny")
# The keys that others bound are drawn from where any chip may have them.
BOUND = {"noc.columns": st.integers(1, 1024), "l2.bytes": st.just(0) | st.integers(2**26, 2**40)}
BOUND |= {"hbm.channels": st.just(0)}
SHAPELESS = {"link.dimensions": 2, "link.columns": 0, "link.rows": 0, "link.planes": 0}
SLICE = {"link.columns": 4, "link.rows": 4, "link.planes": 8, "chips": 128}
TORUS = {"link.torus": 1, "link.switch": 0}
WIRINGS = [SHAPELESS, SHAPELESS | TORUS | {"link.dimensions": 3}, TORUS | SLICE]
DRAWN = {
    name: st.integers(+k.minimum, +k.maximum) for name, k in KEYS.items() if not k.is_per_second
}
VALUES = st.fixed_dictionaries(
    {name: each for name, each in DRAWN.items() if not KEYS[name].is_optional} | BOUND,
    optional={name: each for name, each in DRAWN.items() if KEYS[name].is_optional},
).flatmap(lambda values: st.sampled_from(WIRINGS).map(lambda wiring: values | wiring))


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    path = tmp_path_factory.mktemp("targets") / "chip.toml"

    def load(text):
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_target(path)

    return load


@pytest.mark.parametrize(
    ("key", "values"),
    {
        "clock_mhz": [1000, 800, 100],
        "cores": [4, 1, 2],
        "matrix.rows": [128, 32, 8],
        "matrix.columns": [128, 32, 8],
        "vector.lanes": [1024, 64, 8],
        "sram.bytes": [8 << 20, 1 << 20, 32 << 10],
        "hbm.bytes": [32 << 30, 4 << 30, 4 << 30],
        "hbm.bytes_per_cycle": [800, 32, 16],
        "hbm.latency_cycles": [500, 100, 20],
        "hbm.burst_bytes": [64, 64, 16],
        "launch_cycles": [1000, 200, 20],
        "barrier_cycles": [100, 20, 4],
    }.items(),
)
def test_the_built_in_values(key, values):
    assert [load_target(name).to_dict()[key] for name in ("server", "edge", "tiny")] == values


def test_the_default_is_listed_first():
    assert built_in_targets()[0] == "server"


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("8MiB", 2**23),
        ("8 mib", 2**23),
        ("8 MB", 8_000_000),
        ("1.5 KiB", 1536),
        ("8_388_608", 2**23),
        ("8e6", 8_000_000),
        ("0x800000", 2**23),
    ],
)
def test_sizes_in_files_and_overrides(load, text, size):
    for spelled in (text, f'"{text}"'):
        assert load(f'extends = "tiny"\nsram.bytes = {spelled} # Why not.').sram.bytes == size
        assert load_target("tiny", [f"sram.bytes={spelled}"]).sram.bytes == size


def test_text_pasted_from_a_web_page(load):
    assert load(TINY.to_toml().replace(" ", "\u00a0")).to_dict() == TINY.to_dict()


def test_overrides_may_be_dotted_or_nested():
    changed = load_target("tiny", {"hbm.bytes_per_cycle": 400})
    assert changed == load_target(TINY, {"hbm": {"bytes_per_cycle": 400}})
    assert changed.to_dict() == TINY.to_dict() | {"hbm.bytes_per_cycle": 400}


def test_extends_is_relative_to_the_file(tmp_path):
    (tmp_path / "base.toml").write_text('extends = "edge"\ncores = 3')
    (tmp_path / "top.toml").write_text('name = "Mk 2"\nextends = "base.toml"\nclock_mhz = 5')
    target = load_target(tmp_path / "top.toml")
    assert (target.name, target.cores, target.clock_mhz, target.vector.lanes) == ("Mk 2", 3, 5, 64)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no value for clock_mhz, cores"),
        ("cores = ", "not valid TOML"),
        ("```toml\ncores = 2", "(at line 1, column 1) in '```toml'"),
        ('extends = "chip.toml"', "it extends itself"),
        ('extends = "sever"', "did you mean 'server'?"),
        ("extends = 3", "extends must be a string"),
        ("core = 2", "unknown key 'core'; did you mean 'cores'?"),
        ("lanes = 2", "did you mean 'vector.lanes'?"),
        ("[sram]\ncores = 2", "'cores' belongs above the first [section]"),
        ("cores = 0", "cores must be from 1 to 1024, not 0"),
        ("cores = 2.5", "cores must be a whole number"),
        ("cores = true", "cores must be a whole number"),
        ("cores = nan", "cores must be a whole number"),
        ("cores = 2\nCORES = 4", "cores is given twice"),
        ('sram.bytes = "8M"', "must be a size such as 8 MiB"),
        ("matrix.overlap_weight_load = 2", "must be true or false"),
        ("format_version = 0", "no format version 0"),
        ('format_version = "1"', "format_version must be a whole number"),
        ('extends = "~\\u0000/a"', "neither a file nor built in"),
        (b"\x89NPU\r\n\x1a\n\1\0", "this is not text"),
        ("#\n" * 2**15 + "\n", "at most 64 KiB"),
        ("a." * 2048 + "a = 1", "line 1 has more than 4096 characters"),
        ("cores = " + "[\n" * 5000, "brackets nest too deeply"),
        ("cores" + ".a" * 63 + " = 1", "cores must be a whole number"),
        ("cores" + ".b" * 2000 + " = 1", "line 1 has a key of more than 64 parts"),
        ("cores = 0x" + "f" * 4000, "not so large a number"),
    ],
    ids=lambda value: repr(value[:24]),
)
def test_errors_name_the_file_and_the_cause(load, text, cause):
    with pytest.raises(TargetError, match=rf"chip\.toml: .*{re.escape(cause)}"):
        load(text)


def test_a_chain_of_files_is_bounded(tmp_path):
    for depth in range(1, 34):
        base = f"{depth - 1}.toml" if depth > 1 else "tiny"
        (tmp_path / f"{depth}.toml").write_text(f'extends = "{base}"')
    assert load_target(tmp_path / "32.toml").to_dict() == TINY.to_dict()
    with pytest.raises(TargetError, match="more than 32 deep"):
        load_target(tmp_path / "33.toml")


def test_a_bare_word_in_a_file_is_never_a_path(tmp_path):
    (tmp_path / "base").write_text('EXTENDS = "edge"')
    (tmp_path / "top.toml").write_text('extends = "./base"')
    assert load_target(tmp_path / "top.toml").vector.lanes == 64
    (tmp_path / "top.toml").write_text('extends = "base"')
    with pytest.raises(TargetError, match=r"for the file, add '\./'"):
        load_target(tmp_path / "top.toml")


def test_an_override_needs_a_value():
    with pytest.raises(TargetError, match="KEY=VALUE"):
        load_target("tiny", ["cores"])


@settings(deadline=None, derandomize=True, max_examples=30)
@given(VALUES, st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]), st.sampled_from(["\n", "\r\n"]))
def test_any_target_survives_a_file_and_a_binary(load, values, encoding, line_end):
    target = make_target("chip", values)
    assert target.to_dict() == values
    assert load(target.to_toml().replace("\n", line_end).encode(encoding)) == target
    assert binary.decode(binary.encode(Program("p", target))).target == target


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("laptop", (32, 8, 2**22, 384, 16, 36)),
        ("mesh", (128, 16, 0, 1024, 64, 380)),
        ("inference", (64, 8, 2**28, 2000, 64, 152)),
    ],
)
def test_the_chips_of_many_cores(name, values):
    chip = load_target(name)
    l2, noc = chip.l2, chip.noc
    assert (chip.cores, noc.columns, l2.bytes, l2.bytes_per_cycle) == values[:4]
    assert (noc.bytes_per_cycle, chip.hbm.bytes_per_cycle) == values[4:]


@pytest.mark.parametrize(
    ("base", "keys", "message"),
    [
        ("mesh", {"noc.columns": 0}, "noc.columns must be at least 1"),
        ("server", {"noc.bytes_per_cycle": 64}, "noc.columns must be at least 1"),
        ("laptop", {"l2.bytes": 512}, "l2.bytes is 512 B, which is too small for a tile"),
        ("server", {"l2.bytes": "32 KiB"}, "must be at least 64 KiB, or none"),
        ("laptop", {"l2.bytes_per_cycle": 0}, "l2.bytes_per_cycle must be from 1 B"),
        ("server", {"matrix.int4_rate": "fast"}, "must be a whole number, or none"),
        ("server", {"hbm.bytes_per_second": "800"}, "must be from 0.001 GB/s"),
        ("server", {"hbm.bytes_per_second": "1 Gb/min"}, "a bandwidth such as 25.6 GB/s"),
        ("server", {"link.bytes_per_second": "0.5 GB/s"}, "is 0.5 bytes a cycle"),
        ("server", {"hbm.bytes_per_second": "1 TB/s", "hbm.bytes_per_cycle": 9}, "only one"),
    ],
)
def test_a_chip_that_cannot_be_names_its_key(base, keys, message):
    with pytest.raises(TargetError, match=message):
        load_target(base, keys)


def test_a_bandwidth_by_the_second_outlasts_the_clock(tmp_path):
    path = tmp_path / "chip.toml"
    path.write_text("extends = 'server'\n[hbm]\nbytes_per_second = 819.2 GB/s\n[l2]\nbytes = none")
    chip = load_target(path)
    faster = load_target(chip, {"clock_mhz": 2000})
    assert (chip.hbm.bytes_per_cycle, chip.hbm_rate) == (819, 819.2)
    assert (faster.hbm.bytes_per_cycle, faster.hbm_rate) == (410, 409.6)
    path.write_text(faster.to_toml())
    assert load_target(path) == faster and "hbm.bytes_per_cycle" not in faster.to_toml()


def test_the_later_of_two_ways_to_give_a_rate_stands():
    chip = load_target("server", {"hbm.bytes_per_second": "1 TB/s", "dma.bytes_per_cycle": 64})
    assert (chip.hbm_rate, chip.queue_rate) == (1000, 64)
    back = load_target(chip, {"hbm.bytes_per_cycle": 800, "dma.bytes_per_lane": 4})
    assert back == load_target("server")


def test_a_target_can_be_made_from_the_fields_of_the_first_release():
    names = "name clock_mhz cores chips launch_cycles barrier_cycles"
    sections = "matrix vector dma scalar sram hbm link energy"
    fields = {name: getattr(TINY, name) for name in f"{names} {sections}".split()}
    assert type(TINY)(**fields) == TINY
