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
        page = playwright.chromium.launch(executable_path=found).new_page(viewport={"width": 1600, "height": 1100})
        page.on("pageerror", trouble.append)
        page.on("request", lambda request: request.url.startswith(("file:", "data:")) or trouble.append(request.url))

        def show(matrix):
            command = [sys.executable, "-m", "kvcompat", "report", "--format", "html", "--matrix", matrix]
            (tmp_path / "report.html").write_bytes(subprocess.check_output(command))
            page.goto((tmp_path / "report.html").as_uri())
            return page

        yield show
    assert trouble == []


def test_minors_then_patches_and_a_cells_reason(opened):
    page = opened(bundled_path())
    grid, minors = page.locator("section").first, {tuple(str(release).split(".")[:2]) for release in MEASURED.cells}
    patch = grid.get_by_label("flash on 5.6.0: fault", exact=True)
    assert grid.locator("tbody tr").first.locator("td:visible").count() == len(minors)
    assert not patch.is_visible()
    mended = grid.get_by_label("reset on 4.56.2: mended", exact=True)
    assert mended.locator("i").all_inner_texts() == ["✗", "✚"]
    assert grid.get_by_label("read on 4.56.2: pass", exact=True).locator("i").all_inner_texts() == ["✓"]
    mended.click()
    assert "Stock: fault. Through the shims: mended." in page.locator("aside").inner_text()
    page.screenshot(path=Path("build", "report.png"))

    grid.get_by_label("Show every patch").check()
    assert grid.locator("tbody tr").first.locator("td:visible").count() == len(MEASURED.cells)
    patch.focus()
    page.keyboard.press("Enter")
    panel = page.locator("aside").inner_text()
    assert "kvcompat run 5.6.0 --fresh -- --feature=flash" in panel
    assert "reference kernel" in panel
    page.screenshot(path=Path("build", "report-patches.png"))


def test_each_state_has_a_sign_of_its_own(opened):
    signs = [text.split()[0] for text in opened(bundled_path()).locator(".legend li").all_inner_texts()]
    assert len(set(signs)) == len(signs) == 9


def test_a_users_text_stays_text(opened, tmp_path):
    markup = "</script><img src=x onerror=alert(1)>"
    (tmp_path / "matrix.toml").write_text(bundled_path().read_text().replace(MEASURED.base.torch, markup))
    page = opened(tmp_path / "matrix.toml")
    page.locator("td button:visible").first.click()
    assert (page.locator("img").count(), markup in page.locator("aside").inner_text()) == (0, True)
