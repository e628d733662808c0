"""What a column's name suggests that it holds."""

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


def name_words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)] or [""]


def named_as_id(name: str) -> bool:
    words = name_words(name)
    # An index of its own numbers rows, but a price index does not.
    return words[0] == "id" or (words[-1] in _ID_WORDS and (words[-1] != "index" or not words[1:]))


def named_as_serial_number(name: str) -> bool:
    return name_words(name)[-1] in _NUMBER_WORDS


def named_as_time(name: str) -> bool:
    return not _TIME_WORDS.isdisjoint(name_words(name))


def named_as_period(name: str) -> bool:
    """Whether a batch of later rows may well hold only values that training never saw."""
    words = set(name_words(name))
    return bool(words & (_TIME_WORDS | _CALENDAR_WORDS | _SPAN_WORDS)) and not words & _RATE_WORDS


def named_as_entity(name: str) -> bool:
    return name_words(name)[-1] in _ENTITY_WORDS


def named_as_deadline(name: str) -> bool:
    return not _DEADLINE_WORDS.isdisjoint(name_words(name))


def named_as_birth(name: str) -> bool:
    return not _BIRTH_WORDS.isdisjoint(name_words(name))
