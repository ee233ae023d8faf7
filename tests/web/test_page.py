import io
import shutil

import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright
from support import capsight

MARKUP = "<img src=x onerror=alert(1)>"
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs Chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    """On a narrow screen. It must raise no error, and ask no other host."""
    page, problems = browser.new_page(viewport={"width": 340, "height": 700}), []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("request", lambda r: "http://127.0.0.1:" in r.url or problems.append(r.url))
    yield page
    assert page.evaluate("document.documentElement.scrollWidth") <= 340
    assert not problems
    page.close()


def file(name, content):
    return {"name": name, "mimeType": "image/jpeg", "buffer": content}


def test_edited_captions_download_as_a_data_set(page, address, photos, tmp_path):
    Image.new("RGB", (99, 99), "white").save(blank := io.BytesIO(), "JPEG")
    files = {f"{MARKUP}.jpg": photos[0].read_bytes(), "blank.jpg": blank.getvalue(), "no.jpg": b"?"}
    page.goto(address)
    page.set_input_files("#files", [file(*entry) for entry in files.items()])
    expect(page.locator("#progress")).to_have_text("2 of 3 captioned, 1 failed")
    expect(page.locator("#cards .name")).to_have_text(list(files)[::-1])  # The doubtful first.
    cat = page.locator("#cards li").last
    assert "cat" in cat.get_by_role("textbox").input_value()

    cat.get_by_text("Where it looked").press("Enter")
    cat.get_by_role("button", name="cat", exact=True).focus()
    expect(cat.locator("canvas")).to_be_visible()

    cat.get_by_role("textbox").fill(f"Mieze döst {MARKUP}")
    page.locator("#cards li").nth(1).get_by_text("Remove").press("Enter")
    with page.expect_download() as download:
        page.get_by_text("Download data set").press("Enter")
    download.value.save_as(tmp_path / "captions.tar")
    [record] = capsight("data", tmp_path / "captions.tar", "--records").ok().rows()
    assert record["captions"] == [f"Mieze döst {MARKUP}"]
    assert Image.open(record["path"]).size == (320, 240)


def test_doubted_words_are_named_as_text(page, address, photos):
    answer = {"caption": "A cup.", "confidence": 0.6, "doubts": ["cup", MARKUP]}
    page.route("**/caption", lambda route: route.fulfill(json=answer))
    page.goto(address)
    page.set_input_files("#files", photos[1])
    expect(page.locator(".doubtful .note")).to_have_text(f"Check: cup; {MARKUP}. Confidence 60%")


@pytest.mark.parametrize(
    "event",
    [
        "new DragEvent('drop', {dataTransfer: data})",
        "new ClipboardEvent('paste', {clipboardData: data})",
    ],
)
def test_a_dropped_or_pasted_photo_is_captioned_after_the_key(page, guarded, photos, event):
    page.goto(guarded)
    script = f"""bytes => {{
        const data = new DataTransfer();
        data.items.add(new File([new Uint8Array(bytes)], "image.jpg"));
        document.dispatchEvent({event});
    }}"""
    page.evaluate(script, list(photos[1].read_bytes()))
    page.get_by_label("API key").fill("sesame")
    page.keyboard.press("Enter")
    expect(page.locator("#progress")).to_have_text("1 of 1 captioned")
    assert "coffee" in page.get_by_label("Caption of image.jpg").input_value()


def test_a_digit_drawn_by_keyboard_is_read_and_follows_its_sliders(page, address):
    page.goto(address)
    stroke = ["ArrowRight"] * 7 + ["ArrowDown", "ArrowDown", "ArrowLeft"] * 5
    for key in ["Tab", "ArrowRight", "Tab", "Tab", "Space", *stroke, "Space"]:
        page.keyboard.press(key)
    expect(page.locator("#verdict")).to_have_text("It reads 7.")
    expect(page.locator("#lengths meter")).to_have_count(10)
    picture = page.locator("#reconstruction")
    expect(picture).to_have_js_property("naturalWidth", 28)
    before, source = picture.screenshot(), picture.get_attribute("src")
    page.get_by_label("Dimension 3").press("End")
    expect(picture).not_to_have_attribute("src", source)
    assert picture.screenshot() != before
    page.get_by_text("Clear").click()
    expect(picture).to_be_hidden()
