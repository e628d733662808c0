"""Guesses from a column's name what it holds."""

import re

_ID_WORDS = {"id", "uid", "uuid", "guid", "key", "index", "idx", "row", "rownames", "nbr", "no"}
# These also name counts and sums, so they mark an identifier only beside long numbers.
_NUMBER_WORDS = {"number", "num", "nr", "phone", "mobile", "ssn", "account", "card", "mrn"}
_TIME_WORDS = {
    *("time", "timestamp", "ts", "epoch", "date", "datetime", "step", "period", "at"),
    *("second", "seconds", "minute", "hour", "day", "week", "month", "year"),
}
_CALENDAR_WORDS = {"weekday", "dow", "quarter", "season", "batch", "version", "campaign"}
_SPAN_WORDS = {"since", "elapsed", "uptime", "cumulative"}
_RATE_WORDS = {"per", "last", "past"}
_ENTITY_WORDS = {
    *("customer", "client", "user", "patient", "account", "card", "merchant", "vendor", "supplier"),
    *("shop", "store", "terminal", "device", "machine", "employee", "agent", "name", "email"),
}
_DEADLINE_WORDS = {"maturity", "expiry", "expires", "expiration", "due"}
_BIRTH_WORDS = {"birth", "birthday", "birthdate", "born", "dob"}


def _split_words(name: str) -> list[str]:
    """Splits a name, in camel case or with separators, into one or more lower-case words."""
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)] or [""]


def named_as_id(name: str) -> bool:
    words = _split_words(name)
    # A column named just "index" numbers the rows, but a price index does not.
    return words[0] == "id" or (words[-1] in _ID_WORDS and (words[-1] != "index" or not words[1:]))


def named_as_serial_number(name: str) -> bool:
    return _split_words(name)[-1] in _NUMBER_WORDS


def named_as_time(name: str) -> bool:
    return not _TIME_WORDS.isdisjoint(_split_words(name))


def named_as_period(name: str) -> bool:
    """Tells whether the name suggests a period or a counter, so that new values are expected."""
    words = set(_split_words(name))
    return bool(words & (_TIME_WORDS | _CALENDAR_WORDS | _SPAN_WORDS)) and not words & _RATE_WORDS


def named_as_entity(name: str) -> bool:
    return _split_words(name)[-1] in _ENTITY_WORDS


def named_as_deadline(name: str) -> bool:
    return not _DEADLINE_WORDS.isdisjoint(_split_words(name))


def named_as_birth(name: str) -> bool:
    return not _BIRTH_WORDS.isdisjoint(_split_words(name))
