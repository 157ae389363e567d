"""The page in Chromium, against the real command."""

import json
import re
import shutil

from encoder_inputs import write_onnx
from inputs import PINK, PURPLE, paint, read_corrections, write_slide
from playwright.sync_api import expect
from review.runs import LUNG, MARKUP, ODD_ID, REPORT, serving, span

import histonote
from histonote.cohorts.corrections import correct
from histonote.notes.scoring import evaluate_tagger
from histonote.scheme import Label

# The colour of the heatmap where the slide's first tile is.
FIRST_TILE = """() => [...document.querySelector(".heat canvas").getContext("2d")
    .getImageData(20, 20, 1, 1).data].slice(0, 3).map((value) => Math.round(value / 100)).join()"""
SELECT = """(text, words) => {
    const walker = document.createTreeWalker(text, NodeFilter.SHOW_TEXT);
    while (!walker.nextNode().data.includes(words));
    const node = walker.currentNode, at = node.data.indexOf(words);
    getSelection().setBaseAndExtent(node, at, node, at + words.length);
}"""


def now(page, label):
    return page.locator(f"tr[data-label={label}] .now .state")


def open_case(page, slide):
    page.get_by_role("link", name=slide, exact=True).click()
    expect(page.locator("h1")).to_have_text(slide)


def keys(page, *names):
    for name in names:
        page.keyboard.press(name)


def test_a_case_is_viewed_and_corrected_and_stays_so_after_a_restart(page, folder):
    with serving(folder) as (_, address):
        page.goto(address)
        expect(page.locator("tbody tr").last).to_contain_text("the file is cut short")
        assert "token" not in page.url
        keys(page, "ArrowDown", "Enter")
        expect(page.locator("h1")).to_have_text("disputed")

        expect(page.locator("img.leaflet-tile-loaded").first).to_be_visible()
        expect(page.locator(".scale-bar")).to_have_text("100 µm")
        with page.expect_response(re.compile(r"tile\?.*z=2")) as finest:
            keys(page, "+")
        assert finest.value.ok
        expect(page.locator(".scale-bar")).to_have_text("50 µm")

        keys(page, "0")
        expect(page.get_by_label("Top tile 1", exact=True)).to_have_text("+0.54")
        page.evaluate("document.querySelectorAll('.heat canvas').forEach((each) => each.remove())")
        keys(page, "2")
        expect(page.get_by_label("Top tile 1", exact=True)).to_have_text("+0.70")
        assert page.evaluate(FIRST_TILE) == "0,1,2"  # blue: this side speaks against lusc
        page.get_by_label("Heatmap of").select_option("luad")
        expect(page.get_by_label("Top tile 1", exact=True)).to_have_text("+0.54")
        assert page.evaluate(FIRST_TILE) in ("3,1,0", "3,2,0")  # orange
        page.get_by_label("Opacity").fill("0.2")
        expect(page.locator(".heat")).to_have_css("opacity", "0.2")
        page.get_by_label("Top tile 1", exact=True).click()
        expect(page.locator(".overview")).to_be_visible()

        expect(page.locator(".report .text")).to_contain_text(MARKUP)
        expect(page.locator(".report mark.own")).to_have_text("adenocarcinoma")
        expect(page.locator(".report .contents button")).to_have_count(0)
        page.get_by_role("button", name="Margins negative").click()
        expect(page.locator(".report .cited")).to_have_text("Margins free")
        page.get_by_role("button", name="Sections").click()
        expect(page.locator(".report .contents button")).to_have_count(2)
        assert page.title() == "Case · histonote"

        keys(page, "2", "p", "p", "3", "u", "z", "n")  # faster than the server answers
        expect(page.locator("h1")).to_have_text("mildly-disputed")
        keys(page, "b")
        expect(page.locator("h1")).to_have_text("disputed")
        page.reload()  # the corrected case has moved down the worklist, but not in the queue
        expect(page.locator(".case-bar")).to_contain_text("1 of 6")
        keys(page, "v", "n")  # the tissue follows the same queue
        expect(page.locator("h1")).to_have_text("mildly-disputed")
        expect(page.locator(".case-bar [aria-current]")).to_have_text("Tissue")
        keys(page, "b", "v")
        names = ["Adenocarcinoma", "Acinar", "Lepidic", "Micropapillary", "Papillary", "Solid"]
        expect(page.locator(".labels .name")).to_have_text(
            [*names, "Squamous cell carcinoma", "Benign"]
        )
        page.goto("about:blank")

    with serving(folder) as (_, address):
        page.goto(address)
        expect(page.locator("tbody a").first).to_have_text("mildly-disputed")
        open_case(page, "disputed")
        expect(now(page, "lusc")).to_have_text("present")
        expect(now(page, "solid")).to_have_text("absent")
        assert read_corrections(folder).labels == {"disputed": {"lusc": Label.PRESENT}}


def test_keys_typed_ahead_of_a_slow_server_reach_the_case_that_they_are_meant_for(page, folder):
    with serving(folder) as (_, address):
        page.goto(address)
        open_case(page, "disputed")
        expect(page.locator("main")).to_have_attribute("aria-busy", "false")
        held = []
        page.route(re.compile(r"api/(case|worklist)(\?|$)"), lambda route: held.append(route))

        def answer():
            for _ in range(1000):
                page.wait_for_timeout(20)
                if held:
                    break
            held.pop().continue_()

        keys(page, "n", "3", "p", "n", "2", "p", "Escape")
        for _ in range(3):
            answer()
        expect(page.locator("main")).to_have_attribute("aria-busy", "false")
        page.get_by_role("searchbox").fill("agreed")
        keys(page, "ArrowDown", "Enter", "4", "a")
        for _ in range(2):
            answer()
        expect(now(page, "acinar")).to_have_text("absent")

    assert read_corrections(folder).labels == {
        "mildly-disputed": {"benign": Label.PRESENT},
        "unsure": {"lusc": Label.PRESENT},
        "agreed": {"acinar": Label.ABSENT},
    }


def test_from_a_folder_of_slides_to_areas_that_the_command_line_repeats(page, tmp_path):
    (slides := tmp_path / "slides").mkdir()
    write_slide(slides / "a.tif", paint([[PINK] * 3 + [PURPLE] * 3] * 3))
    write_slide(slides / "b.tif", paint([[PINK] * 3 + [PURPLE]] * 2))
    (slides / "broken.svs").write_bytes(b"no slide")
    options = (slides, "--encoder", write_onnx(tmp_path / "colour.onnx"))

    def on_slide(across, down):
        box = page.locator(
            ".map"
        ).bounding_box()  # the slide is twice as wide as high, and fills it
        return box["x"] + box["width"] * across, box["y"] + box["height"] / 2 + box["width"] * down

    def share(name):
        return page.locator(f"tr[data-class='{name}'] .share")

    with serving(*options) as (_, address):
        page.goto(address)
        expect(page.locator(".quality")).to_have_count(2)
        expect(page.locator(".card").last).to_contain_text("Failed")
        page.locator(".card").first.click()
        page.get_by_role("button", name="+ Stroma").click()
        expect(page.locator("tr[data-class]")).to_have_count(1)
        page.mouse.click(*on_slide(0.1, 0))
        page.get_by_label("New class").fill("<b>tumour")
        keys(page, "Enter", "d")
        expect(page.locator("tr[data-class]")).to_have_count(2)
        page.mouse.move(*on_slide(0.7, -0.2))
        page.mouse.down()
        for corner in [(0.97, -0.2), (0.97, 0.05), (0.7, 0.05)]:
            page.mouse.move(*on_slide(*corner), steps=2)
        page.mouse.up()
        expect(share("<b>tumour")).to_have_text("50%")
        expect(page.locator("tr[data-class='<b>tumour'] td").first).to_have_text("4")
        assert page.evaluate(FIRST_TILE) == "2,2,0"  # the first class's orange
        keys(page, "n")
        expect(share("<b>tumour")).to_have_text("25%")
        page.goto("about:blank")  # or the page would find the server gone

    with serving(*options) as (_, address):
        page.goto(address)
        page.get_by_role("link", name="Measure").click()
        expect(page.locator("tbody tr").first).to_contain_text("50%")
        with page.expect_download() as areas:
            page.get_by_role("link", name="areas.csv").click()
        page.get_by_role("button", name="Export").click()
        with page.expect_download() as marks:
            page.get_by_role("link", name="annotations.zip").click()
        shutil.unpack_archive(marks.value.path(), tmp_path / "marks", "zip")

    bags = tmp_path / "slides-review/bags"
    histonote.train_regions(bags, tmp_path / "marks", tmp_path / "model")
    histonote.predict_regions(tmp_path / "model", bags, tmp_path / "out")
    assert (tmp_path / "out/areas.csv").read_text() == areas.value.path().read_text()
    assert len(list(slides.iterdir())) == 3


def test_other_tabs_blind_mode_and_cases_without_a_slide(page, folder):
    with serving(folder) as (server, address):
        page.goto(address)
        open_case(page, "agreed")
        expect(page.locator(".slide")).to_contain_text("Top rows of the bag: 1+2.0")
        correct(folder, "agreed", {"acinar": Label.PRESENT}, LUNG, author="Dr B")
        keys(page, "4", "a")
        expect(page.get_by_role("alert")).to_contain_text("Not saved (agreed): Dr B has changed")
        expect(now(page, "acinar")).to_have_text("present")
        keys(page, "x")
        expect(now(page, "lepidic")).to_have_text("absent")

        keys(page, "Escape")
        open_case(page, "unsure")
        expect(page.locator(".heat canvas").first).to_be_visible()
        expect(page.locator(".report")).to_contain_text("No report")

        keys(page, "Escape")
        expect(page.get_by_role("columnheader", name="Model")).to_be_visible()
        other = page.context.new_page()
        other.goto(address)
        other.get_by_role("switch", name="Blind").click()
        expect(page.get_by_role("columnheader", name="Model")).to_have_count(0)
        page.get_by_role("searchbox").fill("<B>")
        expect(page.locator("tbody tr")).to_have_count(1)
        open_case(page, ODD_ID)
        expect(page.locator(".gauge")).to_have_count(0)
        keys(page, "p")
        expect(page.locator(".saved")).to_contain_text("Saved: ")
        assert read_corrections(folder).blind == {}  # the worklist had shown its score

        server.kill()
        server.wait()
        keys(page, "a")
        expect(page.get_by_role("alert").last).to_contain_text("The server does not answer")
        expect(now(page, "lusc")).to_have_text("present")


def test_headings_are_edited_and_exported_at_the_right_offsets(page, tmp_path):
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes/first.txt").write_bytes(REPORT.encode())
    with serving("--notes", "notes", "--detector", "rules", cwd=tmp_path) as (_, address):
        page.goto(address)
        text, marks = page.get_by_role("textbox", name="Note"), page.locator(".editor mark")
        expect(text).to_contain_text(MARKUP)
        expect(marks.last).to_have_text("FINAL DIAGNOSIS")
        text.focus()
        text.evaluate(SELECT, "\nMargins ")
        keys(page, "2")
        expect(marks.last).to_have_text("Margins")
        assert page.evaluate("getSelection().anchorNode.data") == " free."  # the cursor stays
        page.locator("mark", has_text="FINAL").click()
        keys(page, "q", "2")  # the first must not reach the text
        expect(page.locator("mark.level-2")).to_have_text(["FINAL DIAGNOSIS", "Margins"])
        page.locator("mark", has_text="HISTORY").click()
        keys(page, "Delete")
        expect(marks).to_have_count(2)

        page.get_by_role("button", name="Paste a note").click()
        page.get_by_label("The note's text").fill("PLAN:\nRest.\n")
        page.get_by_role("button", name="Find headings").click()
        expect(marks).to_have_text(["PLAN"])
        page.get_by_role("button", name="Confirm").click()
        expect(page.locator("aside footer")).to_have_text("2 of 2 checked")

        page.get_by_role("button", name="Export").click()
        with page.expect_download() as download:
            page.get_by_role("link", name="headings.jsonl").click()
        download.value.save_as(exported := tmp_path / "headings.jsonl")

    first, pasted = map(json.loads, exported.read_text().splitlines())
    headings = [span(words) | {"level": 2} for words in ("FINAL DIAGNOSIS", "Margins")]
    assert first == {"id": "first", "text": REPORT, "headings": headings}
    assert pasted["headings"] == [{"start": 0, "end": 4, "level": 1}]
    assert not evaluate_tagger(exported, detector="rules").failures
    assert (tmp_path / "histonote-review/corrections.sqlite").exists()
