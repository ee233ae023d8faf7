"""The English words that captions are parsed and screened with."""


def word_set(words: str) -> frozenset[str]:
    return frozenset(words.split())


# Grammar.
DETERMINERS = word_set(
    "a an the some several many its his her their another other each both this these multiple "
    "various few all"
)
OWNERS = word_set("its his her their each")
NUMBERS = word_set("one two three four five six seven eight nine ten eleven twelve")
AUXILIARIES = word_set("is are has have being be can was were")
HAVING = word_set("has have shows features featuring includes contains")
CLAUSE_OPENERS = word_set("or while that which who as where but when may might appears seems ; :")
CONNECTIVES = CLAUSE_OPENERS | {",", "and"}
PREPOSITIONS = word_set(
    "of in on at to with by for from into onto over under near beside between through behind "
    "above below across along around against inside outside atop among amidst down up off out "
    "past towards toward underneath beneath during next together away than like"
)
PRONOUNS = word_set("it them him they he she we there something itself")
COLOURS = word_set(
    "black white red green blue yellow orange purple pink brown gray grey silver gold golden tan "
    "beige teal cream"
)
# Verbs that can end a caption.
INTRANSITIVE = word_set(
    "sitting standing swimming smiling flying sleeping running walking grazing skiing surfing "
    "jumping eating dancing posing skateboarding snowboarding cooking"
)
# Nouns that name no thing of their own: "a group of", "in the background".
SURROUNDINGS = word_set("background foreground distance top")
RELATIONAL = SURROUNDINGS | word_set(
    "group pair couple bunch lot set row pile stack collection variety piece slice bouquet herd "
    "flock close-up view side middle center edge end body handful assortment surface area thing "
    "position left right front corner one scene scheme design color leg accent pose"
)

# All that a caption may call a person. Any other word would judge or classify them.
PEOPLE = word_set(
    "person people man woman child kid boy girl baby toddler player skier surfer skateboarder "
    "snowboarder cyclist rider swimmer band crowd"
)
ALSO_PEOPLE = word_set("guy batter catcher")  # The lexicon knows them as things.
OF_PEOPLE = word_set("young little smiling tennis baseball soccer football basketball hockey")

# What a caption leaves out. Text comes from OCR alone.
OF_TEXT = word_set(
    "word text letter number name title label logo brand say says saying reads written labeled "
    "labelled titled named called printed watermark"
)
OF_THE_PICTURE = word_set("image picture photo photograph shot")
OPINIONS = word_set(
    "beautiful cute pretty nice fancy delicious lovely stunning serene elegant ugly very really "
    "vintage antique modern old new rare unique fresh dead mother different "
    "adorable gorgeous handsome charming majestic tasty cozy whole"
)
ALWAYS_THERE = word_set("sky hair bottom water nose tail head face eye eyes door doors wall walls")
# Verbs that add nothing to the place that follows them, or a posture, which the writer gets wrong.
STILL = word_set(
    "sitting sits sit standing stands stand lying lies laying lays resting rests placed located "
    "shown seen visible displayed pictured depicted served arranged positioned"
)
SAFE_ACTIONS = word_set("holding doing looking")  # They say little, and so are seldom wrong.
PLACE_LINKS = word_set("on in at near next beside under against")
