"""How the review page's delays grow from 100 photos to 10,000, in Chromium.

Each photo is a hard link with a text sidecar of its own. No model runs.
"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from playwright.sync_api import Page, expect, sync_playwright

SIZES = (100, 10_000)
PHOTO = Path(__file__).parents[1] / "docs/cat.jpg"
# The median milliseconds that the page works on an action, its layout included.
WORK = """async (action) => {
    const [cards, caption] = ["cards", "caption"].map((id) => document.getElementById(id));
    const actions = {
        arrow: () => cards.dispatchEvent(new KeyboardEvent("keydown", {key: "ArrowRight"})),
        letter: () => (caption.value += "a") && caption.dispatchEvent(new Event("input")),
        scroll: () => (cards.scrollTop += 150) && cards.onscroll(),
    };
    const times = [];
    while (times.length < 30) {
        await new Promise(requestAnimationFrame);
        const start = performance.now();
        await actions[action]();
        document.body.offsetHeight;
        times.push(performance.now() - start);
    }
    return times.sort((a, b) => a - b)[15];
}"""


def timed(job: Callable[[], object]) -> float:
    start = time.perf_counter()
    job()
    return 1000 * (time.perf_counter() - start)


def make_folder(folder: Path, size: int) -> None:
    folder.mkdir()
    original = shutil.copy(PHOTO, folder.with_suffix(".jpg"))
    for number in range(size):
        os.link(original, folder / f"{number:05}.jpg")
        (folder / f"{number:05}.txt").write_text(f"A cat, number {number}\n")


def measure(page: Page, folder: Path) -> dict[str, float]:
    def until(condition: str) -> None:
        page.evaluate(f"""new Promise(function look(done) {{
            {condition} ? done() : setTimeout(look, 2, done) }})""")

    def visit() -> None:
        page.goto(address)
        until("document.querySelector('.card')")

    def accept() -> None:
        count = page.locator("#progress").text_content()
        page.keyboard.press("a")
        until(f"document.getElementById('progress').textContent !== {count!r}")

    def tag_all() -> None:
        page.keyboard.press("Enter")
        expect(page.locator("#message")).to_contain_text("Saved the addition", timeout=900_000)

    command = [sys.executable, "-m", "capsight", "review", str(folder), "--port", "0"]
    environment = {**os.environ, "CAPSIGHT_DATA": f"{folder}-data"}
    start = time.perf_counter()
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as server:
        try:
            assert server.stderr
            address = next(line for line in server.stderr if "Serving on" in line).split()[-1]
            found = {"start the command": 1000 * (time.perf_counter() - start)}
            found["open the page"] = timed(visit)
            found["accept, until it is saved"] = statistics.median(timed(accept) for _ in range(15))
            for action in ("arrow", "scroll", "letter"):
                found[action] = page.evaluate(WORK, action)
            expect(page.locator("#saved")).to_contain_text("Saved")
            page.keyboard.press("t")
            page.keyboard.type("ohwx")
            found["add a trigger word, a photo"] = timed(tag_all) / len([*folder.glob("*.txt")])
            return found
        finally:
            server.terminate()


def main() -> None:
    results = []
    with tempfile.TemporaryDirectory() as work, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for size in SIZES:
            make_folder(folder := Path(work, str(size)), size)
            with browser.new_page(viewport={"width": 1400, "height": 900}) as page:
                results.append(measure(page, folder))
    print(f"{'milliseconds':30}{SIZES[0]:>9,}{SIZES[1]:>9,}    ratio")
    for name, few in results[0].items():
        print(f"{name:30}{few:9.1f}{results[1][name]:9.1f}{results[1][name] / few:9.1f}")


if __name__ == "__main__":
    main()
