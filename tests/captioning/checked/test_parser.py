import pytest

from capsight.captioning.checked.claims import claims_of, text_of_claims
from capsight.captioning.checked.phrases import article, parse, split_sentences, split_words


@pytest.mark.parametrize(
    ("sentence", "claims"),
    [
        (
            "a dog is lying on a couch with a toy in its mouth, and it is happy",
            ["a dog", "lying on a couch", "with a toy"],
        ),
        ("a man rides a bike", ["a man", "rides a bike"]),
        (
            "a black and white cat in front of a door",
            ["a black and white cat", "in front of a door"],
        ),
        ("a bowl of soup on a table", ["a bowl of soup", "on a table"]),
    ],
)
def test_a_sentence_becomes_claims_that_can_each_end_it(lexicon, sentence, claims):
    found = claims_of(parse(split_words([(sentence, 1)]), lexicon))
    assert [text_of_claims([claim]) for claim in found] == claims


def test_a_word_is_as_sure_as_its_least_sure_token_and_a_quotation_is_one_word():
    words = split_words([(" A wom", 0.9), ("bat", 0.2), (' "No. 5', 0.7), ('" sat. Yes', 0.8)])
    assert [(word.text, word.probability) for word in words[:3]] == [
        ("A", 0.9),
        ("wombat", 0.2),
        ('"No. 5"', 0.7),
    ]
    assert list(map(len, split_sentences(words))) == [4, 1]


def test_an_article_goes_by_sound():
    nouns = ["owl", "unicycle", "hourglass", "horse", "ukulele", "umbrella"]
    assert list(map(article, nouns)) == ["an", "a", "an", "a", "a", "an"]
