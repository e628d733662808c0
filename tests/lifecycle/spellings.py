"""One simulated table with every kind of column, as different people and programs write it."""

import io
import json

import numpy as np
import pandas as pd
from mlflow.pyfunc.scoring_server import invocations
from openpyxl import Workbook
from scipy.special import expit

ANSWERS = np.array(["no", "yes", "unknown"])


def typed_table(rows, seed):
    """Every column tells something, so a misread one changes the scores."""
    random = np.random.default_rng(seed)
    z = random.normal(size=(10, rows))
    start = pd.Timestamp("2023-01-01")
    table = pd.DataFrame(
        {
            "ratio": (2 + 0.25 * z[0]).round(3),
            "income": (30_000 + 5000 * z[1]).round().astype(int),
            "price": np.exp(5 + z[2]).round(2),
            "rate": (15 + 2.5 * z[3]).round(1),
            "opened": start + pd.to_timedelta((180 + 50 * z[4]).round(), unit="D"),
            "wait": pd.to_timedelta((400_000 + 80_000 * z[5]).round(), unit="s"),
            "member": z[6] > 0,
            "answer": ANSWERS[np.digitize(z[7], [-0.5, 0.5])],
            "branch": np.array(["007", "012", "350"])[np.digitize(z[8], [-0.5, 0.5])],
            "dose": np.array(["None", "low", None, "high"])[np.digitize(z[9], [-0.7, 0, 0.7])],
            "shop": [f"S{n:03}" for n in random.integers(40, size=rows)],
            "note": [" ".join(random.choice([*"abcdefgh"], 7)) for _ in range(rows)],
        }
    )
    return table.assign(target=(random.random(rows) < expit(-2 + 0.5 * z.sum(axis=0))).astype(int))


def european(text):
    return text.translate(str.maketrans(",.", ".,"))


SPELLINGS = {
    "plain": {"rate": "{}%".format, "opened": "{:%Y-%m-%d}".format, "wait": str},
    "american": {
        "ratio": "{:.3f}".format,
        "income": "{:,}".format,
        "price": "${:,.2f}".format,
        "rate": "{}%".format,
        "opened": "{:%m/%d/%y}".format,
        "wait": lambda wait: str(wait.to_pytimedelta()),
        "member": lambda member: "Y" if member else "N",
        "answer": {"no": "FALSE", "yes": "TRUE", "unknown": "Unknown"}.get,
    },
    "european": {
        "ratio": lambda ratio: european(f"{ratio:.3f}"),
        "income": lambda income: european(f"{income:,}"),
        "price": lambda price: european(f"{price:,.2f}"),
        "rate": lambda rate: european(f"{rate} %"),
        "opened": "{:%d.%m.%Y}".format,
        "wait": pd.Timedelta.isoformat,
        "member": lambda member: "yes" if member else "no",
        "shop": str.lower,
    },
    "typed": {},
}


def spelt(table, spelling):
    return table.assign(**{name: table[name].map(f) for name, f in SPELLINGS[spelling].items()})


def save(table, spelling, path):
    """A workbook holds typed rates as fractions that it shows in percent."""
    cells = spelt(table, spelling)
    if path.suffix == ".csv":
        cells.to_csv(path, index=False, sep=";" if spelling == "european" else ",")
    elif path.suffix == ".parquet":
        cells.to_parquet(path)
    elif path.suffix == ".jsonl":
        cells.to_json(path, orient="records", lines=True, date_format="iso")
    else:
        book = Workbook()
        book.active.append(list(cells.columns))
        for row in cells.astype(object).where(cells.notna(), None).itertuples(index=False):
            book.active.append(row)
        if spelling == "typed":
            place = [name.lower() for name in cells.columns].index("rate")
            for row in list(book.active.rows)[1:]:
                row[place].value, row[place].number_format = row[place].value / 100, "0.0%"
        book.save(path)
    return path


def over_http(model, body, content_type):
    """What MLflow's scoring server does with a request, without the socket."""
    answer = invocations(body, content_type, model, model.metadata.get_input_schema())
    return pd.DataFrame(json.load(io.StringIO(answer.response))["predictions"])


def as_json(table, date_format="iso"):
    records = table.to_json(orient="records", date_format=date_format)
    return f'{{"dataframe_records": {records}}}', "application/json"


def as_csv(table):
    return table.to_csv(index=False), "text/csv"
