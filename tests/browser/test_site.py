"""The built site, opened from disk."""

import pytest
from playwright.sync_api import expect

from corrteach.course import materials
from corrteach.course.book import book_command

CHAPTER = "01_hierarchical_grouse"


# One test, so that parallel workers do not each build the site.
def test_chapter_works_from_disk_with_no_network(page, tmp_path):
    book_command(tmp_path, only=[CHAPTER])
    assert (tmp_path / f"chapters/{CHAPTER}.html").stat().st_size < 10_000_000
    faults = []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("requestfailed", lambda request: request.url.startswith("data:") or faults.append(request.url))
    page.route(lambda url: url.startswith("http"), lambda route: route.abort())

    page.goto((tmp_path / "index.html").as_uri())
    page.locator(f"article a[href$='{CHAPTER}.html']").first.click()
    expect(page.locator("article mjx-container").first).to_be_attached(timeout=60_000)
    page.evaluate("MathJax.startup.promise")
    assert page.locator("article .math:not(:has(mjx-container)), mjx-merror").all_inner_texts() == []
    assert page.locator("article img:not([alt]), article img[alt='']").count() == 0

    figure = page.locator(".ct-explore").first
    before = figure.locator("img").screenshot()
    slider = figure.get_by_role("slider").first
    slider.press("End" if slider.input_value() == "0" else "Home")
    assert figure.locator("img").screenshot() != before

    for text, folder in [("Download this notebook", "chapters"), ("Download the exercises", "exercises")]:
        with page.expect_download() as download:
            page.get_by_role("link", name=text).first.click()
        assert (
            download.value.path().read_bytes() == (materials.folder(folder) / f"{CHAPTER}.ipynb").read_bytes()
        )

    page.set_viewport_size({"width": 375, "height": 700})
    page.evaluate("document.querySelectorAll('article details').forEach(answer => answer.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    page.locator(".search-button:visible").first.click()
    page.keyboard.type("wind")
    page.keyboard.press("Enter")
    expect(page.locator(f"#search-results a[href*='{CHAPTER}']").first).to_be_visible(timeout=60_000)
    assert faults == []


def search(page, site, query):
    page.goto((site / "search.html").as_uri())
    page.locator("article input[name=q], main input[name=q]").first.fill(query)
    page.keyboard.press("Enter")
    return page.locator("#search-results")


@pytest.mark.parametrize("query", ["pseudoreplication", "Pseudoreplicated"])
def test_a_search_leads_to_the_term(page, site, query):
    search(page, site, query).locator("a[href*='03_signal']").click()
    expect(page.locator("article mark")).to_have_text("pseudoreplication")
    expect(page.locator("article mark")).to_be_in_viewport()


@pytest.mark.parametrize(
    ("query", "heading"), [("Blomberg's K", "Blomberg’s K"), ("Pagel's λ", "Pagel’s lambda")]
)
def test_a_search_for_a_name_and_a_letter_finds_the_chapter_and_the_glossary(page, site, query, heading):
    for name in ("03_signal", "glossary"):
        search(page, site, query).locator(f"a[href*='{name}']").first.click()
        expect(page.locator("article").get_by_role("heading", name=heading)).to_be_in_viewport()


@pytest.fixture
def chapter(page, site):
    page.goto((site / "chapters/03_signal.html").as_uri())
    page.evaluate("MathJax.startup.promise")
    return page.locator("article")


def test_on_a_phone_figures_are_legible_and_the_contents_close(page, chapter):
    page.set_viewport_size({"width": 375, "height": 700})
    figure = chapter.locator(".ct-explore img")
    assert 12 * figure.bounding_box()["width"] / int(figure.get_attribute("width")) >= 10  # 9 pt is 12 px
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    figure.click(position={"x": 20, "y": 20})
    assert figure.bounding_box()["width"] <= 375

    page.evaluate("scrollTo({top: 0, behavior: 'instant'})")
    page.locator(".secondary-toggle:visible").click()
    page.locator("dialog[open]").get_by_role("link", name="Blomberg").click()
    expect(page.locator("dialog[open]")).to_have_count(0)
    expect(chapter.get_by_role("heading", name="Blomberg")).to_be_in_viewport()


def test_the_tab_key_soon_reaches_a_slider(page, chapter):
    assert chapter.locator("mjx-container").count() >= 40
    chapter.get_by_role("link", name="Download the exercises").focus()
    for _ in range(4):  # the link to the glossary, the answer, the folded code and the slider
        page.keyboard.press("Tab")
    expect(chapter.get_by_role("slider")).to_be_focused()


def test_code_and_answers_fold_and_the_glossary_is_a_click_away(page, chapter):
    code, answer = chapter.get_by_text("def line"), chapter.get_by_text("It rises.")
    expect(code).to_be_hidden()
    expect(answer).to_be_hidden()
    chapter.get_by_text("Show the code: A slider for the slope").click()
    chapter.get_by_text("Answer", exact=True).click()
    expect(code).to_be_visible()
    expect(answer).to_be_visible()
    expect(chapter.locator("details:has(hr)")).not_to_have_css("background-color", "rgba(0, 0, 0, 0)")

    chapter.get_by_role("link", name="the glossary").click()
    expect(page.locator("article").get_by_role("heading", name="Pagel")).to_be_in_viewport()
    page.locator("article").get_by_role("link", name="Chapter 3").click()
    expect(page.locator("article").get_by_role("heading", name="Pagel")).to_be_in_viewport()


def test_from_disk_the_run_link_says_how_to_serve_the_site(page, chapter):
    chapter.get_by_role("link", name="Run this chapter").click()
    expect(page.get_by_text("From a copy of the site on disk.")).to_be_in_viewport()
