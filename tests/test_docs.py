"""The `>>>` examples of the README and of each page under docs/ give what they show."""

import doctest
import re
from pathlib import Path

import pytest

import backlit

ROOT = Path(__file__).parent.parent
PAGES = {path.name: path.read_text() for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}
PAGES["explain"] = backlit.explain.__doc__


class AnyLocation(doctest.OutputChecker):
    """A page shows `example.py:3` where doctest's own name for the example would be."""

    def check_output(self, want, got, flags):
        want, got = (re.sub(r"(<doctest .*?>|\w+\.py):\d+", "PLACE", text) for text in (want, got))
        return super().check_output(want, got, flags)


@pytest.mark.parametrize("name", sorted(name for name in PAGES if ">>> " in PAGES[name]))
def test_examples(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = re.sub(r"(?m)^\s*?```.*$", "", PAGES[name])
    examples = doctest.DocTestParser().get_doctest(text, {"backlit": backlit}, name, name, 0)
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    with backlit.random.fork_rng():
        assert doctest.DocTestRunner(AnyLocation(), optionflags=flags).run(examples).failed == 0
