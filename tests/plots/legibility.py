"""A check that a figure's text can be read in print."""

from itertools import combinations

from matplotlib.text import Text


def find_drawn_texts(figure):
    """Every text that is really drawn, with its box."""
    found = {}
    for text in (candidates := figure.findobj(Text)):
        text.draw = lambda renderer, text=text: found.update({text: None}) or type(text).draw(text, renderer)
    figure.draw_without_rendering()
    found.clear()  # a layout engine draws once before it has placed anything
    figure.canvas.draw()
    for text in candidates:
        del text.draw
    return [(text, text.get_window_extent()) for text in found if text.get_visible() and text.get_text().strip()]


def assert_legible(figure):
    texts = find_drawn_texts(figure)
    assert texts
    page = figure.bbox.padded(0.5)
    panels = [panel.bbox.padded(-1) for panel in figure.axes if panel.get_visible()]
    for text, box in texts:
        assert text.get_fontsize() >= 6, text
        assert page.contains(*box.min) and page.contains(*box.max), f"{text} is clipped"
        assert not box.count_overlaps(panels), f"{text} covers a panel"
    for (first, one), (second, other) in combinations(texts, 2):
        assert not one.padded(-0.5).overlaps(other.padded(-0.5)), f"{first} overlaps {second}"
