"""The script that shows a refactor to leave the assembly as it was."""

import jax.numpy as jnp
import replay
from compiling import shaped

import libnpu


def test_what_is_recorded_replays_and_a_change_is_shown(tmp_path, monkeypatch, capsys):
    def run_tests(arguments):
        libnpu.estimate(jnp.negative, shaped(100), target="tiny")

    monkeypatch.setattr(replay.pytest, "main", run_tests)
    replay.record(tmp_path, [])
    assert replay.check(tmp_path, accept=False) == 0

    (listing,) = tmp_path.glob("*.visa")
    listing.write_text(listing.read_text().replace("vneg", "vabs"))
    assert replay.check(tmp_path, accept=False) == 1
    assert "1 of 1 listings changed" in capsys.readouterr().out
