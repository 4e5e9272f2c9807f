"""Scripts are quoted as they ran, however they were saved and whatever became of them since."""

import importlib
import os
import re
import subprocess
import sys

import pytest

import backlit

SCRIPT = """import backlit.alias, torch
start = torch.ones(1)
# MIDWAY
def fit():
    größe = torch.ones(2, requires_grad=True)
    with torch.profiler.profile() as profile:
        note = "é"; tor = größe.sigmoid()
    print(backlit.explain(tor, größe), backlit.draw(tor), sep="\\n")
    print("page:", "tor = gr" in backlit.draw(tor).html())
    print("profile:", "größe.sigmoid()" in profile.line_averages().table())
    tor *= 2
    tor.sum().backward()
fit()
"""
RUNNER = ["-m", "backlit", "--explain"]
SAVED = {
    "BOM": SCRIPT.encode("utf-8-sig"),
    "CRLF": SCRIPT.replace("\n", "\r\n").encode(),
    "tabs": SCRIPT.replace("    ", "\t").encode(),
    "latin-1": SCRIPT.replace("torch.ones(1)\n# MIDWAY", "torch.ones(1)\n")
    .replace("import backlit.alias, torch\n", "# coding: latin-1\nimport backlit.alias, torch; ")
    .encode("latin-1"),
    "other line breaks": SCRIPT.replace("MIDWAY", "\f\u2028\x85").encode(),
}
MIDWAY = {
    "edited": "open(__file__, 'w').write('pass\\n' * 20)",
    "deleted": "import os; os.remove(__file__)",
}


def check_quotes(folder, arguments, stdin=b""):
    done = subprocess.run(
        [sys.executable, *arguments],
        cwd=folder,
        input=stdin,
        env=os.environ | {"PYTHONIOENCODING": "utf-8"},
        capture_output=True,
        timeout=120,
    )
    printed, errors = done.stdout.decode(), done.stderr.decode()
    line = re.escape(':7   note = "é"; tor = größe.sigmoid()')
    assert len(re.findall(line + "\n", printed)) == 2, errors
    assert "d(tor.sum())/dgröße" in printed
    assert printed.endswith("page: True\nprofile: True\n")
    assert re.search(r":11 +tor \*= 2 +<- overwritten here", errors)
    assert "fix: write `tor = tor * 2`" in errors


@pytest.fixture
def script(tmp_path):
    (tmp_path / "my café").mkdir()
    return tmp_path / "my café" / "übung 1.py"


@pytest.mark.parametrize("way", SAVED)
def test_however_it_was_saved(script, way):
    script.write_bytes(SAVED[way])
    check_quotes(script.parent.parent, [*RUNNER, str(script)])


@pytest.mark.parametrize("runner", [RUNNER, []], ids=["runner", "python"])
@pytest.mark.parametrize("change", MIDWAY)
def test_changed_while_it_runs(script, change, runner):
    script.write_text(SCRIPT.replace("# MIDWAY", MIDWAY[change]), "utf-8")
    check_quotes(script.parent, [*runner, script.name])


def test_on_standard_input(tmp_path):
    check_quotes(tmp_path, [*RUNNER, "-"], SAVED["latin-1"])


@pytest.mark.parametrize("suffix", ["svg", "dot", "html", "txt"])
def test_a_picture_saves_though_the_path_of_its_script_is_not_text(tmp_path, suffix):
    made = {"x": backlit.ones(2, requires_grad=True)}
    exec(compile("y = x * 2", "caf\udce9/train.py", "exec"), made)
    backlit.draw(made["y"]).save(path := tmp_path / f"picture.{suffix}")
    assert "train.py:1" in path.read_text("utf-8")


def test_a_reloaded_module_is_quoted_as_it_now_is(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    x, path = backlit.ones(2, requires_grad=True), tmp_path / "reloaded_layer.py"
    path.write_text("def layer(x):\n    return x.exp()\n")
    module = importlib.import_module(path.stem)
    try:
        assert "return x.exp()" in str(backlit.draw(module.layer(x)))
        path.write_text("def layer(x):\n    return x.sigmoid()\n")
        importlib.reload(module)
        assert "return x.sigmoid()" in str(backlit.draw(module.layer(x)))
    finally:
        del sys.modules[path.stem]
