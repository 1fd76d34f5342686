"""The page in a real browser."""

import shutil

import pytest
from conftest import ROOT, run
from samples import renamed, sample, saved

pytestmark = pytest.mark.extra


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium") or shutil.which("google-chrome"))


def opened(browser, results, folder, width):
    run("assay-report", results, "-o", folder)
    page = browser.new_page(viewport={"width": width, "height": 900})
    complaints = []
    page.on("console", lambda message: complaints.append(message.text))
    page.on("request", lambda request: request.is_navigation_request() or complaints.append(request.url))
    page.goto((folder / "report.html").as_uri())
    assert complaints == []
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    return page


@pytest.mark.parametrize("width", [1400, 360])
def test_the_page_fits_and_its_links_work(browser, tmp_path, width):
    page = opened(browser, ROOT / "bench/results/h100.json", tmp_path, width)
    lead = page.locator(".overview .lead").first.bounding_box()
    assert lead["x"] + lead["width"] <= width
    page.get_by_role("link", name="max_pool3d").click()
    section = page.locator("section:target")
    assert section.locator("h3").inner_text() == "max_pool3d"
    roofline, sizes = (image.bounding_box() for image in section.locator("img").all())
    assert (roofline["y"] == sizes["y"]) == (width > 800)
    section.get_by_text("Baselines", exact=True).click()
    assert section.locator("details td", has_text="eager").first.is_visible()


def test_names_stay_text(browser, tmp_path):
    name = '<img src=x onerror="document.title=1"> & $\\frac$'
    results = renamed(sample(), "max_pool3d", name)
    results["context"]["card"] = "</title><script>document.title=1</script>"
    page = opened(browser, saved(results, tmp_path / "odd.json"), tmp_path, 360)
    assert name in page.locator("h3").all_inner_texts()
    assert page.title().endswith("</script>")
    assert page.locator("script, img[onerror]").count() == 0
