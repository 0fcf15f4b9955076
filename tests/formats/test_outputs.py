"""Files that only users' programs read keep their keys and columns. Never edit `outputs_v1/`.

Their figures may change, as the compiler and the timing model improve.
"""

import csv
import json
from pathlib import Path

from language_models import save_random

from libnpu.cli import main

FOLDER = Path(__file__).with_name("outputs_v1")
CONFIG = FOLDER / "config.json"


def keys_of(value, path=""):
    """The path to each value within it, with that value's type."""
    if isinstance(value, dict):
        return set().union(*(keys_of(each, f"{path}.{key}") for key, each in value.items()))
    if isinstance(value, list):
        return set().union(*(keys_of(each, f"{path}[]") for each in value))
    return {(path, float if type(value) is int else type(value))}


def check_report(name, arguments, folder):
    assert main(["llm", *map(str, arguments), f"--report={folder / name}"]) == 0
    old, new = (json.loads((each / name).read_bytes()) for each in (FOLDER, folder))
    assert (new["format"], new["version"]) == (old["format"], old["version"])
    assert keys_of(old) - keys_of(new) == set()


def test_the_report_of_serving(tmp_path):
    check_report("serving.json", [CONFIG, "--requests", FOLDER / "requests.csv"], tmp_path)


def test_the_report_of_generating(tmp_path):
    model = save_random(tmp_path / "model", json.loads(CONFIG.read_bytes()))
    check_report("generation.json", [model, "--prompt-ids=1", "--tokens=2"], tmp_path)


def test_a_sweep_adds_columns_only_at_the_end(tmp_path):
    listing, path = FOLDER.parents[2] / "examples/softmax.visa", tmp_path / "sweep.csv"
    assert main(["sweep", str(listing), "--vary=cores=0,2", "--jobs=1", "-o", str(path)]) == 0
    old, new = ([*csv.reader(p.read_text().splitlines())] for p in (FOLDER / "sweep.csv", path))
    assert new[0][: len(old[0])] == old[0]
    assert [row[:2] for row in new] == [row[:2] for row in old]
