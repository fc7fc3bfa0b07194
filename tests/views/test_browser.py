"""A saved graph works in a real browser, with no network."""

import os
import shutil

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

import armjit
from armjit import views

pytestmark = pytest.mark.skipif(
    not (shutil.which("chromium") and shutil.which("dot")), reason="Chromium or Graphviz is not installed"
)
MARKUP = "</script><img src=x onerror=alert(1)>"


@pytest.fixture
def page():
    with sync_playwright() as playwright:
        # Chromium's sandbox refuses to run as root.
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), chromium_sandbox=os.geteuid() != 0
        )
        yield browser.new_context(offline=True).new_page()


def test_a_page_opens_blocks_searches_and_zooms(page, tmp_path):
    network = armjit.Network()
    x = network.input("x", (4, 32))
    for number in range(20):
        weights = np.full((32, 32), number, np.float32)
        x = network.softmax(
            network.fully_connected(x, weights, name=f"{MARKUP}dense{number}"), name=f"soft{number}"
        )
    network.output(x, "y")
    model = armjit.compile(network)
    views.graph(model, model.profile({"x": np.ones((4, 32), np.float32)}, 1)).save(
        path := tmp_path / "g.html"
    )
    problems, requests = [], []
    page.on("pageerror", problems.append)
    page.on("dialog", problems.append)
    page.on("request", lambda request: requests.append(request.url))
    page.goto(path.as_uri())

    boxes = page.locator(".canvas g[id]")
    assert boxes.count() == 3
    boxes.filter(has_text="20 \N{MULTIPLICATION SIGN} block").click()
    assert page.locator(".tabs button").count() == 20
    assert "dense0" in page.locator(".canvas").text_content()

    page.locator("input").fill("dense13")
    page.locator(".side button").click()
    assert page.locator(".tabs .current").text_content() == "14"
    assert f"{MARKUP}dense13" in page.locator(".side").text_content()

    width = page.locator(".chosen").bounding_box()["width"]
    page.get_by_title("Zoom in").click()
    assert page.locator(".chosen").bounding_box()["width"] > 1.2 * width
    assert not problems
    assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]


def test_a_search_names_the_layer_whose_own_name_matches(page, tmp_path):
    network = armjit.Network()
    weights = np.ones((32, 32), np.float32)
    x = network.fully_connected(network.input("x", (4, 32)), weights, name="dense;skip/constant")
    network.output(network.addition(x, network.input("z", (4, 32)), name="skip"), "y")
    views.graph(armjit.compile(network)).save(path := tmp_path / "g.html")
    page.goto(path.as_uri())
    page.locator("input").fill("skip")
    assert page.locator(".side button").all_text_contents() == ["Addition on CpuAcc: skip"]
