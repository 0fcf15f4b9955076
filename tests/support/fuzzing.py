"""Property tests that are quick and seeded, or as long as NPU_FUZZ_SECONDS says."""

import collections
import contextlib
import copy
import functools
import json
import math
import operator
import os
import re
import signal
import time

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

_SECONDS = float(os.environ.get("NPU_FUZZ_SECONDS") or 0)
IS_LONG_RUN = bool(_SECONDS)
# Of processor time, for an example that should take milliseconds.
_HANG_SECONDS = 30
_TOKEN = re.compile(r"[\w.]+|\s+|.")
_REMOVED = object()


def fuzz(check, examples, quick):
    """Check `quick` examples, or fresh ones until time is up. Count what `check` returns."""
    outcomes = collections.Counter()

    @settings(
        max_examples=10 * quick if _SECONDS else quick,
        derandomize=not _SECONDS,
        database=None,
        deadline=None,
        print_blob=True,
        suppress_health_check=list(HealthCheck),
    )
    @given(examples)
    def run_round(example):
        with _failing_on_a_hang():
            outcomes[check(example)] += 1

    start = time.monotonic()
    run_round()
    while time.monotonic() - start < _SECONDS:
        run_round()
    print(f"{outcomes.total()} examples in {time.monotonic() - start:.0f} s: {dict(outcomes)}")
    return outcomes


@contextlib.contextmanager
def _failing_on_a_hang():
    def fail(*_):
        raise AssertionError("it hangs")

    previous = signal.signal(signal.SIGVTALRM, fail)
    signal.setitimer(signal.ITIMER_VIRTUAL, _HANG_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)


def mutants(texts, words, numbers):
    """One of the texts after a few edits, many of which keep to the grammar."""
    tokenized = [_TOKEN.findall(text) for text in texts]
    known = sorted({token for tokens in tokenized for token in tokens} | set(words))
    names = st.sampled_from([token for token in known if token[0].isalpha()])
    anything = st.sampled_from(known) | st.text(max_size=3)

    @st.composite
    def mutant(draw):
        tokens = list(draw(st.sampled_from(tokenized)))
        for _ in range(draw(st.integers(1, 3))):
            edit = draw(st.sampled_from(["number", "name", "any", "cut", "copy", "repeat"]))
            fits = {"number": str.isdigit, "name": str.isalpha}.get(edit, bool)
            places = [at for at, token in enumerate(tokens) if fits(token[:1])] or [0]
            at = draw(st.sampled_from(places))
            span = slice(at, at + draw(st.integers(1, 12)))
            if edit == "cut":
                del tokens[span]
            elif edit == "copy":
                to = draw(st.sampled_from(places))
                tokens[to:to] = tokens[span]
            elif edit == "repeat":
                tokens[span] = ["".join(tokens[span])[:40] * draw(st.sampled_from([2, 70, 3000]))]
            else:
                replacement = {"number": numbers, "name": names, "any": anything}[edit]
                tokens[at : at + 1] = [str(draw(replacement))]
        return "".join(tokens)

    return mutant()


@st.composite
def corrupted(draw, files):
    """One of the files, with a few of its bytes changed, added or lost."""
    random = draw(st.randoms(use_true_random=True))  # Draws would favour the start of a file.
    data = bytearray(random.choice(files))
    for _ in range(random.choice([1, 1, 1, 2, 5])):
        at, size = random.randrange(len(data)), random.choice([1, 2, 4, 16])
        edit = random.random()
        if edit < 0.45:
            data[at] = (data[at] + random.choice([-4, -2, -1, 1, 2, 4])) % 256
        elif edit < 0.85:
            data[at] = random.choice([0, 1, 0x7F, 0x80, 0xFF, random.randrange(256)])
        elif edit < 0.95:
            other = random.randrange(len(data) - size)
            data[at : at + size] = data[other : other + size]
        else:
            data[at : at + random.choice([0, size])] = random.randbytes(random.choice([0, size]))
    return bytes(data)


def saved(texts):
    """Texts as files, in the encodings and with the line ends that editors use."""
    encodings = st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "latin-1"])
    return st.builds(
        lambda text, encoding, line_end: text.replace("\n", line_end).encode(encoding, "replace"),
        texts,
        encodings,
        st.sampled_from(["\n", "\r\n"]),
    )


def edited_json(documents, numbers):
    """The text of one of the documents, after a few of its values are replaced or removed."""
    texts = [json.dumps(document) for document in documents]
    paths = [list(_paths_in(document)) for document in documents]
    odd = [None, True, "", "8", "<script>\x1b\ud800", [], [[]], {}, 0.5, 1e-320, 1e300, math.nan]
    values = st.integers(-2, 70) | st.sampled_from(numbers) | st.sampled_from([*odd, _REMOVED])

    @st.composite
    def edited(draw):
        which = draw(st.integers(0, len(texts) - 1))
        document = json.loads(texts[which])
        for _ in range(draw(st.integers(1, 4))):
            (*outer, last), value = draw(st.sampled_from(paths[which])), draw(values)
            with contextlib.suppress(LookupError, TypeError):  # An earlier edit took its place.
                holder = functools.reduce(operator.getitem, outer, document)
                if value is _REMOVED:
                    del holder[last]
                else:
                    holder[last] = copy.deepcopy(value)
        return json.dumps(document)

    return edited()


def _paths_in(value):
    """A long list counts for its first items, or it would crowd out the other values."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(min(len(value), 2)):
            yield (key,)
            yield from ((key, *path) for path in _paths_in(value[key]))
