"""Okabe and Ito's palette, which colour-blind readers can tell apart.

Fills are translucent, so that the page's own text colour reads on them in a light theme and in a dark one.
"""

BLUE, ORANGE, GREEN, PINK = "#2b83c6", "#e69f00", "#009e73", "#cc79a7"
SKY, RED, YELLOW, GREY = "#56b4e9", "#d55e00", "#d6c932", "#8a8f98"
SERIES = (BLUE, ORANGE, GREEN, PINK, SKY, RED, YELLOW)


def channels(color: str) -> tuple[int, ...]:
    return tuple(bytes.fromhex(color[1:]))


def tint(color: str, strength: float) -> str:
    red, green, blue = channels(color)
    return f"rgba({red},{green},{blue},{strength:.2f})"
