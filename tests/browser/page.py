"""The HTML report in headless Chromium. `nox -s browser` runs this, and leaves screenshots in build/."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from kvcompat.matrix.record.config import bundled_matrix, bundled_path

MEASURED = bundled_matrix().measured[0]


@pytest.fixture
def opened(tmp_path):
    found = os.environ.get("CHROMIUM") or next(filter(None, map(shutil.which, ("chromium", "google-chrome"))), None)
    assert found, "install Chromium, or name it in CHROMIUM"
    trouble = []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=found).new_page(viewport={"width": 1500, "height": 1100})
        page.on("pageerror", trouble.append)
        page.on("request", lambda request: request.url.startswith(("file:", "data:")) or trouble.append(request.url))

        def show(matrix):
            command = [sys.executable, "-m", "kvcompat", "report", "--format", "html", "--matrix", matrix]
            (tmp_path / "report.html").write_bytes(subprocess.check_output(command))
            page.goto((tmp_path / "report.html").as_uri())
            return page

        yield show
    assert trouble == []


def test_minors_then_patches_and_a_results_reason(opened):
    page = opened(bundled_path())
    grid, minors = page.locator("section").first, {tuple(str(release).split(".")[:2]) for release in MEASURED.results}
    patch = grid.get_by_label("flash on 5.6.0: upstream bug", exact=True)
    assert grid.locator("[data-feature]").first.locator("td:visible").count() == len(minors)
    assert not patch.is_visible()
    mended = grid.get_by_label("reset on 4.56.2: fixed", exact=True)
    assert mended.locator("i").all_inner_texts() == ["✗", "✚"]
    assert grid.get_by_label("read on 4.56.2: pass", exact=True).locator("i").all_inner_texts() == ["✓"]
    mended.click()
    assert "Stock: upstream bug. Through the shims: fixed." in page.locator("aside").inner_text()
    page.screenshot(path=Path("build", "report.png"))

    grid.get_by_label("Show every patch").check()
    assert grid.locator("[data-feature]").first.locator("td:visible").count() == len(MEASURED.results)
    patch.focus()
    page.keyboard.press("Enter")
    panel = page.locator("aside").inner_text()
    assert "kvcompat run 5.6.0 --fresh -- --feature=flash" in panel
    assert "reference kernel" in panel
    page.screenshot(path=Path("build", "report-patches.png"))


@pytest.mark.parametrize("width", [1500, 390])
def test_the_newest_release_is_in_sight_and_the_page_does_not_scroll_sideways(opened, width):
    page = opened(bundled_path())
    page.set_viewport_size({"width": width, "height": 850})
    box = page.get_by_label(f"write on {MEASURED.releases[-1]}: ").first.bounding_box()
    assert box["x"] + box["width"] < width
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    page.screenshot(path=Path("build", f"report-{width}.png"))
    page.get_by_label("Search models").fill("mamba")
    page.locator("#models td button").first.click()
    page.screenshot(path=Path("build", f"report-models-{width}.png"))


def test_features_can_be_filtered(opened):
    grid = opened(bundled_path()).locator("section").first
    grid.get_by_label("Filter features").fill(" Quanto")
    assert grid.locator("tbody th:visible").all_inner_texts() == ["Quantized caches", "quantized-quanto"]


def test_a_models_result_gives_its_reason_and_its_command(opened):
    page = opened(bundled_path())
    models = page.locator("#models")
    models.get_by_label("Search models").fill("JAMBA")
    assert models.locator("tbody th").all_inner_texts() == ["jamba"]
    models.locator("select").select_option("continuation")
    models.get_by_label("jamba on 5.27.1: upstream bug, through the shims fixed").click()
    panel = page.locator("aside").inner_text()
    assert "kvcompat models 5.27.1 --model jamba --fresh" in panel
    assert "upstream bug (wrong logits); through the shims: fixed" in panel


def test_each_state_has_a_sign_of_its_own(opened):
    signs = [text.split()[0] for text in opened(bundled_path()).locator(".legend li").all_inner_texts()]
    assert len(set(signs)) == len(signs) == 9


def test_a_users_text_stays_text(opened, tmp_path):
    markup = "</script><img src=x onerror=alert(1)>"
    (tmp_path / "matrix.toml").write_text(bundled_path().read_text().replace(MEASURED.platform.torch, markup))
    page = opened(tmp_path / "matrix.toml")
    page.locator("td button:visible").first.click()
    assert (page.locator("img").count(), markup in page.locator("aside").inner_text()) == (0, True)
