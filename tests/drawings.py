"""Images whose text is known to the letter."""

from io import BytesIO

from matplotlib.figure import Figure
from PIL import Image, ImageDraw, ImageFont


def lettering(*lines, size=(640, 240)):
    """Each line is a text and the height of its type. They are centred, one under the other."""
    image = Image.new("RGB", size, "white")
    for place, (text, height) in enumerate(lines, start=1):
        centre = size[0] / 2, size[1] * place / (len(lines) + 1)
        ImageDraw.Draw(image).text(centre, text, "black", ImageFont.load_default(height), "mm")
    return image


def bar_chart(title):
    figure = Figure()
    figure.add_subplot(title=title).bar(["north", "south", "east"], [3, 1, 2])
    figure.savefig(png := BytesIO())
    return Image.open(png).convert("RGB")
