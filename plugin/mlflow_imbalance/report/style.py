"""Defines the look of every chart. The colours, Okabe and Ito's, suit colour-blind readers."""

BLUE, ORANGE, GREEN, VERMILION = "#0072B2", "#E69F00", "#009E73", "#D55E00"
PALETTE = (BLUE, ORANGE, GREEN, VERMILION, "#CC79A7", "#56B4E9", "#000000")
# Each dash pattern in the notation of matplotlib, and of SVG.
DASHES = (("-", "none"), ("--", "6 3"), (":", "2 2"), ("-.", "6 2 2 2"))
# SVG paths around the pen's position: a circle, a square, a triangle and a diamond.
MARKERS = (
    "m-3.3,0a3.3,3.3 0 1 0 6.6,0a3.3,3.3 0 1 0-6.6,0",
    "m-3,-3h6v6h-6z",
    "m0,-4.2l4,7.2h-8z",
    "m0,-4.2l4.2,4.2l-4.2,4.2l-4.2,-4.2z",
)
INK, MUTED, GRID = "#222222", "#777777", "#E6E6E6"


def colour(index: int) -> str:
    return PALETTE[index % len(PALETTE)]


def dashes(index: int, svg: bool = True) -> str:
    """Returns a series' dash pattern, which tells series apart once the colours repeat."""
    return DASHES[index // len(PALETTE) % len(DASHES)][svg]


def marker(index: int) -> str:
    return MARKERS[index % len(MARKERS)]
