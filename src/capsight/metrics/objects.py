"""Object error and recall, after CHAIR (Rohrbach et al., arXiv:1809.02156), over COCO's classes."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

_CLASSES = """
person: man men woman women people boy girl child children kid lady guy player skier surfer
skateboarder snowboarder baby toddler adult chef rider batter catcher crowd family; bicycle: bike;
car: taxi van suv; motorcycle: motorbike scooter moped motor_bike dirt_bike; airplane: plane jet
aircraft airliner jetliner; bus; train: locomotive; truck: pickup firetruck; boat: ship sailboat
canoe kayak ferry; traffic_light: stop_light stoplight traffic_signal; fire_hydrant: hydrant;
stop_sign; parking_meter; bench; bird: duck goose geese seagull pigeon parrot owl; cat: kitten
kitty; dog: puppy; horse: pony; sheep: lamb ram goat; cow: cattle bull calf; elephant; bear;
zebra; giraffe; backpack; umbrella; handbag: purse; tie: necktie; suitcase: luggage; frisbee;
skis: ski; snowboard; sports_ball: ball; kite; baseball_bat: bat; baseball_glove: mitt;
skateboard: skate_board; surfboard: surf_board; tennis_racket: racket racquet; bottle; wine_glass;
cup: mug; fork; knife: knives; spoon; bowl; banana; apple; sandwich: burger hamburger; orange;
broccoli; carrot; hot_dog: hotdog; pizza; donut: doughnut; cake: cupcake; chair; couch: sofa;
potted_plant; bed; dining_table: table desk; toilet: urinal; tv: television monitor; laptop;
mouse; remote: controller; keyboard; cell_phone: phone cellphone smartphone; microwave; oven:
stove; toaster; sink; refrigerator: fridge; book; clock; vase; scissors; teddy_bear:
stuffed_animal stuffed_bear; hair_drier: hair_dryer; toothbrush
"""
_NAME_OF = {
    word.replace("_", " "): entry.split(":")[0].strip().replace("_", " ")
    for entry in _CLASSES.split(";")
    for word in entry.replace(":", " ").split()
}
_MENTION = re.compile(rf"\b({'|'.join(sorted(_NAME_OF, key=len, reverse=True))})(?:e?s)?\b")
_NOT_OBJECTS = re.compile(
    r"\bskies\b|\bbaby +(?=elephant|giraffe|zebra|sheep|cow|bear|bird)"
    r"|\borange +(?=and|cat|shirt|train|bus)"
)


def named(text: str) -> set[str]:
    return {_NAME_OF[word] for word in _MENTION.findall(_NOT_OBJECTS.sub("", text.lower()))}


def object_scores(
    captions: Sequence[str],
    references: Sequence[Sequence[str]],
    detected: Sequence[Collection[str]],
) -> dict[str, float | None]:
    """In percent. Error: captions that name an object which no reference names and no detector
    found. Recall: over objects that two or more references name; None if there are none."""
    wrong = found = wanted = 0
    for caption, texts, seen in zip(captions, references, detected, strict=True):
        counts = Counter(name for text in texts for name in named(text))
        said = named(caption)
        wrong += bool(said - set(counts) - set(seen))
        salient = {name for name, count in counts.items() if count >= 2}
        found += len(said & salient)
        wanted += len(salient)
    recall = 100 * found / wanted if wanted else None
    return {"object_error": 100 * wrong / len(captions), "object_recall": recall}
