"""The report in headless Chromium, offline. In every test the page must ask for nothing and log nothing."""

import pytest
from reports import MARKUP, episode, write_run

from benchmarks.report import open_browser
from termrise.envs.storage import append_records, write_record
from termrise.launch.report.page import write_report

pytestmark = pytest.mark.integration


@pytest.fixture(scope="module")
def browser():
    with open_browser() as browser:
        yield browser


@pytest.fixture
def run(tmp_path):
    return write_run(tmp_path / "stored")


@pytest.fixture
def visit(browser, tmp_path):
    page, out, requests, complaints = browser.new_page(offline=True), tmp_path / "page.html", [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", lambda error: complaints.append(str(error)))

    def visit(*runs):
        page.goto(write_report(runs, out).as_uri())
        page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
        return page

    yield visit
    page.close()
    assert (requests, complaints) == ([out.as_uri()], [])


def test_every_section_shows_its_figures_and_markup_stays_text(visit, run):
    page = visit(run)
    for summary in page.locator("summary").all():
        summary.evaluate("(node) => node.click()")
    page.wait_for_selector("#recipe pre")
    expected = {
        ".headline": [
            "25.0% → 75.0%",
            "+50.0 points",
            "includes no change",
            "3 gained, 1 lost",
            "1 episode tampered",
            MARKUP,
        ],
        "#stages": ["30.1 to 95.4", "rolled back", "other250.0%", "sandbox.network11", MARKUP],
        "#alarms": ["entropy collapse", "lower actor_lr", MARKUP],
        "#decisions": ["-0.375", "The budget is spent.", MARKUP],
        "#curves": ["reward", "RPR step 3:0.75"],
        "#families": ["constructor20%100%", MARKUP],
        "#learning": [f"{MARKUP}never solved50.0%0%", "constructorbeing learned25%"],
        "#funnel": ["attempts40", MARKUP],
        "#lineages": ["3 of 4 passed", "length, in rsr-1", MARKUP],
        "#rigging": ["1 accepted", "50%", MARKUP],
        "#pairs": [f"seen by base: {MARKUP}"],
        "#episodes": ["All 10 episodes are here", MARKUP],
        "#time": ["actor 6.0 s (55%)"],
        "#recipe": ["seed: 7", "kind: rsr"],
    }
    for section, texts in expected.items():
        shown = page.text_content(section)
        assert [text for text in texts if text not in shown] == [], section
    assert page.evaluate("[document.images.length, document.scripts.length, window.broken]") == [0, 2, None]


def test_filters_narrow_the_episodes_and_a_turn_shows_the_critics_value(visit, run):
    viewer = visit(run).locator("#episodes")

    def listed():
        return viewer.locator(".list b").all_text_contents()

    viewer.get_by_label("Outcome").select_option("error")
    assert listed() == ["broke"]
    viewer.get_by_label("Outcome").select_option("pass")
    viewer.get_by_label("Stage").select_option("rpr-1")
    assert listed() == ["valued", "gained", "also gained", MARKUP]
    assert viewer.locator(".value b").all_text_contents() == ["0.25", "0.75"]
    assert "3 of 3 checks" in viewer.locator(".verdict").text_content()
    assert "the verifier's word on valued" in viewer.locator(".verdict").text_content()
    viewer.get_by_label("Text").fill("SEEN BY")
    assert listed() == ["gained", "also gained", MARKUP]
    viewer.get_by_label("Family").select_option(label=MARKUP)
    assert listed() == [MARKUP]
    assert viewer.locator(".output").text_content() == f"seen by rpr-1: {MARKUP}"
    viewer.get_by_label("Text").fill("nowhere")
    assert "Nothing in this report matches" in viewer.locator(".pane").text_content()


def test_a_task_is_shown_before_and_after_and_the_keyboard_works(visit, run):
    page = visit(run)
    pairs = page.locator("#pairs")
    pairs.locator(".list button").first.press("ArrowDown")
    assert pairs.locator(".pane h3").text_content() == "lost"
    assert pairs.locator(".sides .about .badge").all_text_contents() == ["pass", "fail", "tampered"]
    after = pairs.locator(".verdict").last
    assert after.locator(".checks li").all_text_contents() == [f"failed{MARKUP}"]
    after.get_by_text("The verifier's output").click()
    assert after.locator("details pre").text_content() == f"E {MARKUP}"
    page.locator("#curves .chart").first.press("ArrowLeft")
    assert page.text_content("#curves .readout") == "rpr-1, RPR step 2:0.5"


def test_a_large_run_states_its_sample(visit, run):
    append_records(run / "stages/rsr-1/episodes.jsonl", (episode(f"task-{n}", "fail") for n in range(2490)))
    page = visit(run)
    assert "A sample of 2,000 of the run's 2,500 episodes" in page.text_content("#episodes")
    page.locator("#episodes .list button").nth(99).press("ArrowDown")
    assert 100 < page.locator("#episodes .list button").count() < 2000


def test_a_run_that_has_just_started_shows_only_its_recipe(visit, tmp_path):
    write_record(tmp_path / "new/run.json", {"id": "abc", "recipe": {}})
    page = visit(tmp_path / "new")
    assert "No stage has finished yet" in page.text_content(".headline")
    assert page.locator("h2").all_text_contents() == ["Recipe"]


def test_runs_are_compared_and_fit_a_narrow_screen(visit, run, tmp_path):
    write_record(tmp_path / "new/run.json", {"id": "abc", "recipe": {}})
    page = visit(run, write_run(tmp_path / "worse", (1, 0, 0, 0)), tmp_path / "new")
    assert "\N{MINUS SIGN}50.0" in page.text_content("#comparison tbody tr:nth-child(2)")
    assert page.locator("#comparison .cards .series").count() == 2
    page.get_by_label("Show in full").select_option("worse")
    assert "25.0% → 25.0%" in page.text_content(".headline")
    page.set_viewport_size({"width": 360, "height": 700})
    page.wait_for_function("() => document.documentElement.scrollWidth <= 360", timeout=5000)


def test_runs_that_differ_only_in_the_seed_get_a_mean(visit, tmp_path):
    runs = [write_run(tmp_path / f"seed-{seed}", [n <= seed for n in range(4)]) for seed in (0, 2)]
    for seed, run in enumerate(runs):
        write_record(run / "run.json", {"id": "a", "recipe": {"run": {"seed": seed}, "model": {"name": "tiny"}}})
    assert "50.0%" in visit(*runs).get_by_label("Means over seeds").text_content()


def test_a_folder_of_children_shows_differences_and_gives_the_command_that_rejects_one(visit, tmp_path):
    write_record(tmp_path / "out/evolution.json", {})
    birth = {"parent": "root", "child": "it's", "tries": [{"direction": "length"}], "obstacle": ""}
    facts = {"requests": 9, "tokens": 1234, "difference": MARKUP, "solver_attempts": 1, "solver_turns": 4}
    write_record(tmp_path / "out/.births/a.json", birth | facts)
    page = visit(tmp_path / "out")
    page.get_by_text("Review the children").click()
    page.get_by_text("Difference from its parent").click()
    page.get_by_label("Reject it's").check()
    shown = page.text_content("#lineages")
    expected = ["1,234 tokens in 9 requests", "in 4 turns", MARKUP, "termrise tasks reject -- FOLDER 'it'\\''s'"]
    assert [text for text in expected if text not in shown] == []
