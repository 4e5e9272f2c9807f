"""`draw` in each of its formats, and its page in a real browser."""

import re
import shutil
from itertools import combinations
from xml.etree import ElementTree

import pytest

import backlit
from backlit import draw, nn

SVG = "{http://www.w3.org/2000/svg}"


def small():
    weight = backlit.ones(3, requires_grad=True)
    target = (weight * 3).detach()
    hidden = weight * target * len('</script><b id="injected">\\"')
    loss = (hidden + weight).sum()
    return loss


def test_names_shapes_lines_gradients_and_cuts():
    picture = draw(small())
    boxes = {box.name: box for box in picture.boxes}
    assert [box.kind for box in picture.boxes[:2]] == ["leaf", "cut"]
    assert (boxes["hidden"].shape, boxes["hidden"].gradient) == ("[3]", "1.7")
    assert boxes["loss"].code == "loss = (hidden + weight).sum()"
    assert "(weight * 3).detach()" in str(picture)


def test_devices_and_moves_are_marked():
    picture = draw(backlit.ones(2, requires_grad=True).to("meta").sum())
    assert [arrow.move for arrow in picture.arrows] == ["cpu to meta", ""]
    assert picture.boxes[-1].shape == "[] meta"
    assert all("cpu to meta" in text for text in (str(picture), picture.svg(), picture.dot()))


def test_findings_are_marked():
    x = backlit.tensor([-1.0, 4.0], requires_grad=True)
    with backlit.watch() as findings:
        root = x.sqrt()
        loss = backlit.where(x > 0, root, 0).sum()
        loss.backward()
    marked = [box.name for box in draw(loss, findings=findings).boxes if box.findings]
    assert marked == ["root"]
    assert "gradient not finite" in draw(loss).boxes[0].marks


def test_modules_fold_before_repeats():
    model = nn.Sequential(*(m for _ in range(8) for m in (nn.Linear(2, 2), nn.Tanh())))
    loss = model(backlit.ones(1, 2)).sum()
    assert [box.name for box in draw(loss).boxes[:2]] == ["model[0]", "model[1]"]
    folded = [(box.name, box.operation, box.repeats) for box in draw(loss, max_boxes=5).boxes]
    assert folded[:2] == [("model[*]", "Linear", 8), ("model[*]", "Tanh", 8)]


def test_a_library_layer_is_shown_once_with_its_parts_in_order():
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 4, batch_first=True), 6)
    boxes = draw(model(backlit.ones(1, 2, 4)).sum(), gradients=False).boxes
    assert [box.repeats for box in boxes if box.operation == "AddBackward0"] == [6, 6]
    assert boxes[0].name == "model.layers[*].self_attn"


def test_ten_thousand_nodes_stay_readable():
    state = weight = backlit.ones(2, requires_grad=True)
    for _ in range(5000):
        state = (state * weight).tanh()
    picture = draw(state.sum())
    assert [box.repeats for box in picture.boxes] == [1, 5000, 5000, 1]
    assert sum(box.nodes for box in picture.boxes) == 10_002


@pytest.mark.parametrize("limit", [1, 3, 12, 40, 200])
def test_boxes_fit_the_limit_and_do_not_overlap(limit):
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 4, batch_first=True), 2)
    picture = draw(model(backlit.ones(1, 2, 4)).sum(), max_boxes=limit, gradients=False)
    assert len(picture.boxes) <= limit
    drawn = ElementTree.fromstring(picture.svg()).findall(f".//{SVG}g[@class='box']")
    corners = [list(map(float, re.findall(r"[-\d.]+\d|\d", g.get("transform")))) for g in drawn]
    assert len(corners) == len(picture.boxes)
    assert all(
        abs(a[0] - b[0]) >= 256 or abs(a[1] - b[1]) >= 74 for a, b in combinations(corners, 2)
    )


def test_each_format_saves_and_keeps_text_as_text(tmp_path):
    picture = draw(small())
    for suffix in "svg", "dot", "html", "txt":
        picture.save(tmp_path / f"graph.{suffix}")
    assert "</script>" in "".join(ElementTree.parse(tmp_path / "graph.svg").getroot().itertext())
    outside_strings = re.sub(r'"(\\.|[^"\\])*"', "", (tmp_path / "graph.dot").read_text())
    assert "injected" not in outside_strings
    assert outside_strings.count("->") == len(picture.arrows)
    with pytest.raises(ValueError, match=r"\.svg"):
        picture.save(tmp_path / "graph.png")


def test_a_leaf_alone_and_no_graph():
    leaf = backlit.ones(1, requires_grad=True)
    assert "leaf" in draw(leaf).svg()
    with pytest.raises(RuntimeError, match=r"(?s)no graph.*detach"):
        draw(leaf.detach())
    with pytest.raises(TypeError, match="not int"):
        draw(3)


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_the_page_pans_zooms_and_shows_source_offline(tmp_path, monkeypatch):
    monkeypatch.delenv("LD_PRELOAD", raising=False)  # A browser hangs under a sanitizer's runtime.
    playwright = pytest.importorskip("playwright.sync_api")
    draw(small()).save(path := tmp_path / "graph.html")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        page, requests, errors = browser.new_page(offline=True), [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", errors.append)
        page.goto(path.as_uri())
        box = page.locator(".box", has=page.locator("text='hidden'"))
        before = box.bounding_box()
        page.mouse.move(20, 300)
        page.mouse.down()
        page.mouse.move(70, 330)
        page.mouse.up()
        assert box.bounding_box()["x"] == pytest.approx(before["x"] + 50, abs=1)
        assert page.inner_text("#name") == ""
        box.click()
        assert 'len(\'</script><b id="injected">' in page.inner_text("#source .here")
        page.mouse.wheel(0, -300)
        page.wait_for_function("scale > 1.26")
        assert box.bounding_box()["width"] > before["width"]
        assert (page.locator("#injected").count(), errors, requests) == (0, [], [path.as_uri()])
        browser.close()
