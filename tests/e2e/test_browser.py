"""The status page in headless Chromium."""

import json
import shutil

import numpy as np
import pytest
from harness import DIGITS, PATIENCE_S, QUICK
from markup import LABELS, LAYER, MODEL, write_marked_up_digits
from pictures import saved
from PIL import Image
from wire import infer

pytestmark = pytest.mark.rollout

DROP = """bytes => {
  const dataTransfer = new DataTransfer();
  dataTransfer.items.add(new File([new Uint8Array(bytes)], "dropped"));
  document.body.dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true}));
}"""


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        names = "--host-resolver-rules=MAP site.example 127.0.0.1, MAP convd 127.0.0.1"
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=[names])


@pytest.fixture
def page(browser):
    """It fails the test on a script's error, or on anything that the page's policy has to block."""
    page = browser.new_page(viewport={"width": 1280, "height": 800})
    page.set_default_timeout(PATIENCE_S * 1000 / 6)
    errors = []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda said: "Policy" in said.text and errors.append(said.text))
    yield page
    page.close()
    assert not errors


def six():
    pixels = json.loads((DIGITS.parent / "request.json").read_text())["inputs"][0]["data"]
    return saved(Image.fromarray(np.array(pixels, np.uint8).reshape(8, 8)), "PNG")


def overflows(page):
    return page.evaluate("document.documentElement.scrollWidth > innerWidth")


def test_the_page_shows_races_traffic_and_answers(page, digits_server, digits):
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    page.goto(digits_server.url)
    for batch in (1, 4):
        races = digits_server.get(f"/v2/models/digits/races?batch={batch}").json()["layers"]
        page.select_option("#batch", str(batch))
        page.wait_for_function(
            "us => document.querySelector('.verdict b')?.textContent === time(us)",
            arg=races[0]["us"],
        )
        assert page.locator(".layer .winner").count() == len(races)
        assert page.locator(".verdict .note").all_inner_texts() == [r["algorithm"] for r in races]
        assert page.locator(".dot").count() == sum(len(r["raced"]) for r in races)

    infer(digits_server, "digits", digits.random_inputs(0))
    for figure in ("#p50", "#p99"):
        page.locator(figure, has_text="s").wait_for()
    page.evaluate(DROP, list(six()))
    assert page.locator("#answer .bar span").first.inner_text() == "six"
    page.set_input_files("#photograph", {"name": "a", "mimeType": "", "buffer": b"GIF89a" * 9})
    assert "GIF" in page.locator("#answer .trouble").inner_text()
    assert all(url.removeprefix("blob:").startswith(digits_server.url) for url in asked)


def test_a_token_opens_it_and_markup_stays_text(page, convd, tmp_path):
    (tmp_path / "tokens").write_text("s3cret\n")
    options = ["--precision", "fp32", "--max-batch", 1, "--token-file", tmp_path / "tokens"]
    with convd.serve(write_marked_up_digits(tmp_path), *options) as server:
        page.goto(server.url)
        for token, outcome in (("wrong", "text=does not accept"), ("s3cret", ".layer")):
            assert page.locator("#main").is_hidden()
            page.fill("#token", token)
            page.keyboard.press("Enter")
            page.locator(outcome).first.wait_for()
        page.reload()  # the tab remembers the token
        assert page.locator("#models b").text_content() == MODEL
        assert page.locator(".layer b").first.text_content() == LAYER
        page.evaluate(DROP, list(six()))
        assert page.locator("#answer .bar span").first.text_content() == LABELS[6]
        assert page.title() == "convd"
        assert page.locator("body script, [onerror], [onclick]").count() == 0

        page.locator(".layer").first.click()
        for width in (1280, 700, 320):
            page.set_viewport_size({"width": width, "height": 700})
            assert not overflows(page), width
    page.locator("#state", has_text="unreachable").wait_for()


def test_it_follows_tuning(page, convd, tmp_path):
    options = ["--precision", "fp32", "--cache", tmp_path / "cold.db", "--max-batch", 4096]
    with convd.serve(DIGITS, *options, ready=False) as server:
        page.goto(server.url)
        page.locator("#models .pill", has_text="tuning").wait_for()
        assert page.locator("#tuning-title").inner_text() == "Tuning digits"
        assert "problems raced" in page.locator("#tuning-text").inner_text()
        assert page.locator("#races").is_hidden()


def test_it_switches_models_and_shapes(page, convd, tmp_path):
    pool = tmp_path / "pool.json"
    inputs, layers = [{"name": "x", "shape": [1, 8, 8]}], [{"op": "max_pool", "kernel": 2}]
    pool.write_text(json.dumps({"inputs": inputs, "layers": layers}))
    config = tmp_path / "config.json"
    models = [str(DIGITS), {"path": str(pool), "input_shape": ["1x8x8", "1x4x6"]}]
    config.write_text(json.dumps({"models": models}))
    with convd.serve("--config", config, *QUICK) as server:
        page.goto(server.url)
        page.click("#models button:has-text('pool')")
        page.select_option("#shape", label="x=1x4x6")
        page.locator(".layer", has_text="1x4x6").wait_for()
        page.evaluate(DROP, list(six()))
        assert "output [1, 1, 4, 4]" in page.locator("#answer p:has(b)").inner_text()
        assert server.get("/v2/models/pool/races?shape=2").status == 400


@pytest.mark.parametrize(("name", "status"), [("site.example", 403), ("convd", 200)])
def test_a_port_beyond_loopback_refuses_a_rebound_page(browser, convd, name, status):
    """Even a refusal is a page of that origin, from which a script can ask as the site's would."""
    with convd.serve(DIGITS, *QUICK, listen="0.0.0.0:0") as server, browser.new_page() as page:
        assert page.goto(server.url.replace("0.0.0.0", name) + "/v2").status == status
        ask = "([path, options]) => fetch(path, options).then(reply => reply.status)"
        quiet = {"referrerPolicy": "no-referrer", "headers": {"Accept-Language": ""}}
        for options in ({}, quiet):
            assert page.evaluate(ask, ["/v2/models/digits", options]) == status
            post = options | {"method": "POST"}
            assert page.evaluate(ask, ["/v2/repository/index", post]) == status
