"""One look for every figure. The colours are Okabe and Ito's, which suit colour-blind readers."""

BLUE, ORANGE, GREEN, VERMILION = "#0072B2", "#E69F00", "#009E73", "#D55E00"
PALETTE = (BLUE, ORANGE, GREEN, VERMILION, "#CC79A7", "#56B4E9", "#000000")
DASHES = ("-", "--", ":", "-.")
INK, MUTED, GRID = "#222222", "#777777", "#E6E6E6"
LONGEST_LABEL = 18


def series_style(index: int) -> dict[str, str]:
    """Past seven series, the dash tells them apart."""
    turn, colour = divmod(index, len(PALETTE))
    return {"color": PALETTE[colour], "linestyle": DASHES[turn % len(DASHES)]}


def plain(label: object) -> str:
    """A user's label, short enough for a figure and never read as mathematics."""
    text = " ".join(str(label).split())
    text = text if len(text) <= LONGEST_LABEL else text[: LONGEST_LABEL - 1] + "…"
    return text.replace("$", r"\$")
