"""What a user can say about a file when its contents leave room for doubt."""

import codecs
from dataclasses import dataclass

from mlflow_imbalance.errors import InputError

_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}


@dataclass(frozen=True)
class ReadOptions:
    """Each is worked out from the file when it is None."""

    header: bool | None = None
    sheet: str | None = None
    encoding: str | None = None
    separator: str | None = None
    decimal: str | None = None
    date_order: str | None = None
    skip_last_rows: int | None = None

    def __post_init__(self) -> None:
        if self.separator is not None:
            separator = _SEPARATOR_NAMES.get(self.separator, self.separator)
            if len(separator) != 1 or not separator.isascii() or separator in '"\r\n\0':
                raise InputError(
                    f"--separator must be one character, 'tab' or 'space', not {separator!r}."
                )
            object.__setattr__(self, "separator", separator)
        if self.decimal not in (None, ".", ","):
            raise InputError(f"--decimal must be '.' or ',', not {self.decimal!r}.")
        if self.date_order not in (None, "dmy", "mdy"):
            raise InputError(f"--date-order must be dmy or mdy, not {self.date_order!r}.")
        if (self.skip_last_rows or 0) < 0:
            raise InputError(f"--skip-last-rows must be 0 or more, not {self.skip_last_rows}.")
        try:
            "".encode(codecs.lookup(self.encoding or "utf-8").name)
        except LookupError:
            raise InputError(
                f"--encoding {self.encoding!r} is unknown. Use a name such as utf-8 or cp1251."
            ) from None
