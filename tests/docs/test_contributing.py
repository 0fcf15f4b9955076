"""CONTRIBUTING.md quotes the code as it is."""

import pytest
from markdown_blocks import ROOT, blocks_of

QUOTES = [code.splitlines() for language, code in blocks_of("CONTRIBUTING.md") if language != "sh"]


@pytest.mark.parametrize("quote", QUOTES, ids=lambda quote: quote[0].split()[1])
def test_a_quote_is_in_the_file_that_it_names(quote):
    comment, *lines = quote
    source = (ROOT / comment.split()[1]).read_text(encoding="utf-8")
    assert lines and [line for line in lines if line.strip() not in source] == []
