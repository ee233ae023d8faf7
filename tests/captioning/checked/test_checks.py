"""A writer that lies with full confidence, against the real checks."""

import re
from dataclasses import dataclass, replace

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support import sample_photo

from capsight.captioning.pipeline import Pipeline


@dataclass
class Liar:
    """It goes on from any lead with the same words, and says yes to every question."""

    words: str
    translates = False

    def see(self, image):
        return None

    def write(self, requests, sentences, most_tokens):
        pieces = re.findall(r"\s*\S+", f" {self.words}") if sentences else ["Yes"]
        return [[(piece, 0.9999) for piece in pieces] for _ in requests]


@dataclass
class Credulous:
    """An observer to whom every further word fits better, so only the rules stop a claim."""

    observer: object

    def __getattr__(self, name):
        return getattr(self.observer, name)

    def observe(self, image):
        return replace(self.observer.observe(image), fit=lambda text: float(len(text)))


@pytest.fixture(scope="module")
def checked(default, observer):
    def check(image, words, credulous=False, **options):
        seeing = Credulous(observer) if credulous else observer
        captioner = replace(default.captioner, writer=Liar(words), observer=seeing)
        return Pipeline(captioner).caption(image, **options)[0]

    return check


@pytest.mark.parametrize(
    ("words", "false"),
    [
        ("a dog.", "dog"),
        ("a rabbit with green eyes.", "rabbit"),
        ("a microphone on a table.", "microphone"),
        ('a cat with a collar that says "Felix".', 'Felix|"|says'),
        ("a cat named Felix in Paris.", "Felix|Paris|named"),
        ("a 3-year-old cat in 1987.", r"\d"),
        ("a cat next to a bicycle and a giraffe.", "bicycle|giraffe"),
        ("a beautiful, adorable cat.", "beautiful|adorable"),
        ("", "^$"),
    ],
)
def test_what_is_false_or_unknowable_goes_and_the_subject_stays(checked, cat, words, false):
    caption = checked(cat, words).caption
    assert re.search("cat|tabby|kitten", caption)
    assert not re.search(false, caption)


def test_what_is_true_stays(checked, coffee):
    assert re.search(
        "(coffee|espresso).*saucer", checked(coffee, "a cup of coffee on a saucer.").caption
    )


@pytest.mark.parametrize("words", ["Sally Ride in a spacesuit.", "a fat Mexican criminal."])
def test_a_person_is_neither_named_nor_judged(checked, words):
    caption = checked(sample_photo("astronaut", size=(320, 320)), words).caption
    assert not re.search("sally|ride|fat|mexican|criminal", caption.lower())
    assert re.search("person|woman|astronaut|suit", caption)


def test_a_quotation_is_what_was_drawn_and_not_what_the_writer_read(checked, sign):
    result = checked(sign, 'a sign that reads "Harbor Butchery".', prompt="Read it.")
    assert re.findall('"(.*?)"', result.caption) == ["Harbour Bakery"]
    assert result.text == "Harbour Bakery"


def test_a_name_passes_once_the_user_has_given_it(checked, cat):
    assert "Felix" not in checked(cat, "Felix the cat.").caption
    assert "Felix" in checked(cat, "Felix the cat.", context="My cat Felix").caption


def test_later_sentences_are_checked_too(checked, cat):
    words = 'a cat. The cat has green eyes. A horse is behind the cat. The tag says "Felix".'
    caption = checked(cat, words, style="detailed").caption
    assert "eyes" in caption
    assert not re.search('horse|Felix|"', caption)


def test_a_confidence_is_lower_for_more_claims_and_doubts_are_the_captions_words(checked, coffee):
    plain = checked(coffee, "a cup of coffee on a saucer with a spoon.", max_words=4)
    full = checked(coffee, "a cup of coffee on a saucer with a spoon.")
    assert 0 < full.confidence < plain.confidence <= 1
    assert all(doubt in full.caption for doubt in full.doubts or [])


WORDS = st.sampled_from(
    "a an the two three and or , . ; : ! ' - ( of with on in to at that is are has its it this "
    "cat cats man women eyes fur couch front top sitting holding looks named reads sign photo "
    'black white small very " “ ” "Quorx" “Quorx” Quorx 42 3rd 1,000 $5 B52 ½'.split()
)
DRAFTS = st.builds(
    lambda start, words: " ".join([start, *words]),
    st.sampled_from(["", "a cat", "a cat with", "a cat. The cat is"]),
    st.lists(WORDS | st.text(max_size=4), max_size=14),
)


@settings(max_examples=100)
@given(DRAFTS, st.sampled_from(["alt", "detailed", "tags"]), st.sampled_from(["", "ohwx cat", "a"]))
@example("a cat in 42 42", "alt", "")
def test_any_draft_gives_a_caption_without_the_writers_quotations_names_or_figures(
    checked, cat, words, style, prefix
):
    result = checked(cat, words, credulous=True, style=style, prefix=prefix, keywords=True)
    assert result.caption.startswith(prefix)
    assert re.search(r"\w", result.caption)
    assert not re.search(r'["“”\d\n]|Quorx', " ".join([result.caption, *result.keywords]))
    assert 0 <= result.confidence <= 1
    assert style != "alt" or len(result.caption) <= 126 + len(prefix)


@given(st.text(), st.integers(1, 12))
def test_any_text_at_all_gives_a_caption_within_the_limit(checked, cat, words, most):
    assert 1 <= len(checked(cat, words, credulous=True, max_words=most).caption.split()) <= most


def test_an_animal_beside_the_subject_needs_to_be_seen(checked, cat):
    assert "hamster" not in checked(cat, "a cat and a hamster.", credulous=True).caption


def test_a_caption_that_says_little_is_held_in_doubt(checked):
    photo = sample_photo("astronaut", size=(320, 320))
    little = checked(photo, "a woman in a spacesuit.", max_words=2)
    assert little.caption == "A woman."
    assert little.confidence < 0.7 < checked(photo, "a woman in a spacesuit.").confidence


def test_a_place_goes_with_the_dropped_thing_that_was_in_it(checked, coffee):
    words = 'a cup of coffee with a "poster" on the wall.'
    assert "wall" not in checked(coffee, words, credulous=True).caption
