"""The table that a study runs on when it is given none."""

import pandas as pd

DEMO = "demo:digits"
DEMO_TARGET = "digit"


def demo_table() -> pd.DataFrame:
    """Alpaydin and Kaynak's handwritten digits, as scikit-learn bundles them: find the eights."""
    from sklearn.datasets import load_digits

    pixels, digit = load_digits(return_X_y=True, as_frame=True)
    return pixels.assign(**{DEMO_TARGET: digit.eq(8).map({True: "eight", False: "other"})})
