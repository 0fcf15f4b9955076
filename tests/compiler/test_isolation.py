"""A reader that passes its limits is stopped, and the error says which."""

import pytest
from forks import Fork

from npu_compiler import CompileError, bytecode, isolation


@pytest.mark.parametrize(
    ("program", "message"),
    [
        (b"while True: pass", "the reader needs more than its 1 seconds"),
        (b"bytearray(2**32)", r"the reader needs more than its 2\.0 GiB"),
        (b"import os; os.abort()", "the reader ended with signal 6"),
    ],
)
def test_limits(monkeypatch, program, message):
    monkeypatch.setattr(isolation, "Child", Fork)
    monkeypatch.setattr(isolation, "_BASE_SECONDS", 1)
    reader = isolation.Reader("the reader", exec, bytecode._unreadable, 2**20)
    with pytest.raises(CompileError, match=message):
        isolation.read_isolated(reader, program)
