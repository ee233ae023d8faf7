from hypothesis import given
from hypothesis import strategies as st

from capsight.captioning.checked.quotation import Block, is_in_scene, main_text, quoted
from capsight.vision.ocr import Box, TextLine

HEIGHT, SURE = 1000, 0.75


def line(text, y, size=20, confidence=0.99):
    return TextLine(text, confidence, Box(500, y, 0.5 * size * len(text), size, 0), size / 10)


def main(*lines, kind="poster"):
    return [block.text for block in main_text(lines, HEIGHT, SURE, kind)]


def test_a_heading_of_two_lines_is_one_quotation_and_small_print_is_left_out():
    lines = line("Festival", 270, 70), line("Tickets at the door", 900), line("Harbour", 200, 70)
    assert main(*lines) == ["Harbour Festival"]


def test_a_charts_title_is_on_top_whatever_its_size():
    lines = line("Sales by region", 40), line("Share of all sales", 900, 30)
    assert main(*lines, kind="bar chart") == ["Sales by region"]


def test_an_unsure_line_is_neither_quoted_nor_bridged():
    lines = line("Do", 200, 60), line("not", 260, 60, confidence=0.4), line("enter here", 320, 60)
    assert not any("Do enter" in text or "not" in text for text in main(*lines))
    assert not main(lines[1])


def test_a_watermark_or_a_date_stamp_is_no_part_of_a_scene():
    assert is_in_scene(line("Bakery", 400, 90), HEIGHT)
    assert not is_in_scene(line("2019 04 01", 960, 60), HEIGHT)
    assert not is_in_scene(line("© Studio", 400, 90), HEIGHT)


@given(st.lists(st.text("abcdé", min_size=2, max_size=9), min_size=1), st.integers(21, 99))
def test_a_quotation_fits_its_room_and_is_cut_only_after_a_word_with_a_mark(words, room):
    text, _ = quoted([Block([line(" ".join(words), 100)])], room)
    assert len(text) <= room
    kept = text.strip('"').removesuffix("…").split()
    assert kept == words[: len(kept)]
    assert text.endswith('…"') == (kept != words)
