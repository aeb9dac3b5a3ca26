"""The HTML report in headless Chromium. `nox -s browser` runs this, and leaves screenshots in build/."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from kvcompat.matrix.record.config import bundled_matrix, bundled_path

KVCOMPAT = [sys.executable, "-m", "kvcompat"]
VIEWS = ["", "model=gemma3&release=5.4.0", "view=features", "feature=flash&release=5.6.0", "old=4.37.2&new=5.27.1"]


def written(matrix, folder):
    page = subprocess.check_output([*KVCOMPAT, "report", "--format", "html", "--matrix", matrix])
    (folder / "report.html").write_bytes(page)
    return (folder / "report.html").as_uri()


@pytest.fixture(scope="module")
def shipped(tmp_path_factory):
    return written(bundled_path(), tmp_path_factory.mktemp("page"))


@pytest.fixture(scope="module")
def browser():
    found = os.environ.get("CHROMIUM") or next(filter(None, map(shutil.which, ("chromium", "google-chrome"))), None)
    assert found, "install Chromium, or name it in CHROMIUM"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=found)


@pytest.fixture
def opened(browser, shipped):
    trouble = []
    page = browser.new_page(viewport={"width": 1200, "height": 900}, permissions=["clipboard-read", "clipboard-write"])
    page.set_default_timeout(10_000)
    page.on("pageerror", trouble.append)
    page.on("request", lambda request: request.url.startswith(("file:", "data:")) or trouble.append(request.url))

    def show(view="", address=shipped):
        page.goto(f"{address}#{view}")
        return page

    yield show
    page.close()
    assert trouble == []


@pytest.mark.parametrize("width", [1200, 390])
@pytest.mark.parametrize("view", VIEWS)
def test_each_view_is_small_and_only_the_page_scrolls(opened, view, width):
    page = opened(view)
    page.set_viewport_size({"width": width, "height": 850})
    scrolls = "part => /auto|scroll/.test(getComputedStyle(part).overflow) && part.scrollHeight > part.clientHeight"
    assert page.evaluate(f"[...document.querySelectorAll('main *')].filter({scrolls}).length") == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.locator("*").count() < 5000
    assert page.locator("a, button, input, select, summary").count() < (300 if "old" in view else 80)
    page.screenshot(path=Path("build", f"report-{view.partition('=')[0]}-{width}.png"), full_page="old" not in view)


@pytest.mark.parametrize(
    ("query", "first"),
    [
        ("Gemma 3", "gemma3"),
        ("google/gemma-2b-it", "gemma"),
        ("Qwen2ForCausalLM", "qwen2"),
        ("mistrl", "mistral"),
        ("Qwen/Qwen2.5-7B/", "qwen2"),
        ("Gemma3ForCausalLM", "gemma3_text"),
    ],
)
def test_a_model_is_found_as_people_write_it_with_the_keyboard_alone(opened, query, first):
    page = opened()
    page.get_by_label("Search models").fill(query)
    page.reload()
    expect(page.get_by_label("Search models")).to_have_value(query)
    page.get_by_label("Search models").press("Enter")
    expect(page.locator("h1")).to_have_text(first)
    assert page.url.endswith(f"#model={first}")


def test_a_models_pin_is_copied_alone_and_explains_what_it_excludes(opened):
    page = opened("model=gemma3")
    pin = json.loads(subprocess.check_output([*KVCOMPAT, "report", "--model", "gemma3", "--json"]))["pins"]["gemma3"]
    page.get_by_role("button").first.click()
    expect(page.get_by_role("button").first).to_have_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()") == f"transformers{pin}"
    page.get_by_text("Why are other releases excluded?").click()
    reasons = page.locator("details li").all_inner_texts()
    assert any("4.57.0" in line and line.endswith("yanked from PyPI") for line in reasons)
    assert any("5.0.0 to 5.4.0" in line and line.endswith("follows generate_batch.") for line in reasons)
    expect(page.get_by_role("link", name="gemma3_text")).to_be_visible()


def test_a_release_with_a_bug_outside_ordinary_use_is_not_shown_as_clean(opened):
    page = opened("model=gemma3&release=5.15.0")
    expect(page.locator("aside h2")).to_contain_text("has other bugs")


def test_a_failing_result_says_so_first_and_can_be_closed(opened):
    page = opened("feature=flash")
    page.get_by_label("5.6.0: upstream bug", exact=True).click()
    expect(page.locator("aside h2")).to_have_text("flash on 5.6.0: upstream bug")
    assert page.locator("aside p").first.inner_text().startswith("Fails")
    assert page.locator("aside code").inner_text() == "kvcompat run 5.6.0 --fresh -- --feature=flash"
    page.keyboard.press("Escape")
    expect(page.locator("aside")).to_have_count(0)


def test_a_release_with_checks_that_gave_no_result_is_not_shown_as_clean(opened):
    page = opened("model=gpt_oss&release=5.27.1")
    expect(page.locator("aside h2")).to_contain_text("some checks gave no result")
    page = opened("model=gemma3")
    page.get_by_label("Results on release").select_option("5.4.0")
    expect(page.locator("aside h2")).to_have_text("gemma3 on 5.4.0: has a bug")
    assert page.locator("aside li").first.inner_text().startswith("Upstream bug")


def test_two_releases_are_compared(opened):
    page = opened("view=compare")
    page.get_by_label("From").select_option("4.53.3")
    expect(page.locator("h1")).to_contain_text("From 4.53.3")
    page.get_by_role("combobox").last.select_option("4.54.1")
    expect(page.locator("h1")).to_have_text("From 4.53.3 to 4.54.1")
    lines = page.locator("main li").all_inner_texts()
    assert "flash: pass → upstream bug" in lines
    assert any(line.startswith("gpt_bigcode: 4.53.3 to 4.54.0: off by") for line in lines)


def test_a_yanked_release_is_not_compared_in_silence(opened):
    expect(opened("old=4.56.2&new=4.57.0").locator("main")).to_contain_text("4.57.0 was yanked from PyPI")


def test_a_users_text_stays_text(opened, tmp_path):
    markup, torch = "</script><img src=x onerror=alert(1)>", bundled_matrix().measured[0].platform.torch
    (tmp_path / "matrix.toml").write_text(bundled_path().read_text().replace(torch, markup))
    page = opened("feature=flash", written(tmp_path / "matrix.toml", tmp_path))
    assert (page.locator("img").count(), markup in page.locator("main").inner_text()) == (0, True)
    expect(opened(f"model={markup}").get_by_label("Search models")).to_have_value(markup)
