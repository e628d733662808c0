"""Lengths of time as programs write them, read as seconds."""

import re

DURATION = "duration"
"""The unit of a column of durations."""

SECONDS_IN = {
    DURATION: 1,
    **dict.fromkeys(["s", "sec", "secs", "second", "seconds"], 1),
    **dict.fromkeys(["min", "mins", "minute", "minutes"], 60),
    **dict.fromkeys(["h", "hr", "hrs", "hour", "hours"], 3600),
    **dict.fromkeys(["d", "day", "days"], 86_400),
    **dict.fromkeys(["week", "weeks"], 604_800),
}

_AMOUNT = r"[0-9]+(?:\.[0-9]+)?"
_COUNTED = re.compile(rf"(-?{_AMOUNT}) ([a-z]+)")
_CLOCK = re.compile(
    r"(?:(-?[0-9]+) days?,? )?([+-]?)([0-9]+):([0-5][0-9])(?::([0-5][0-9](?:[.,][0-9]+)?))?"
)
_ISO = re.compile(
    rf"(-?)P(?=.)(?:(-?{_AMOUNT})D)?(?:T(?:({_AMOUNT})H)?(?:({_AMOUNT})M)?(?:({_AMOUNT})S)?)?"
)


def parse_duration(text: str) -> float | None:
    """The seconds that `text` spells, or None if it is no duration.

    >>> [parse_duration(text) for text in ("1 days 00:00:30", "0:02:00", "P1DT1H", "2 hours", "7")]
    [86430.0, 120.0, 90000.0, 7200.0, None]
    """
    text = " ".join(text.split())
    if found := _CLOCK.fullmatch(text):
        days, sign, hours, minutes, seconds = found.groups("0")
        clock = 3600 * int(hours) + 60 * int(minutes) + float(seconds.replace(",", "."))
        return 86_400 * int(days) + (-clock if sign == "-" else clock)
    if found := _ISO.fullmatch(text):
        sign, *parts = found.groups("0")
        total = sum(float(n) * size for n, size in zip(parts, (86_400, 3600, 60, 1), strict=True))
        return -total if sign else total
    if (found := _COUNTED.fullmatch(text)) and found[2] in SECONDS_IN:
        return float(found[1]) * SECONDS_IN[found[2]]
    return None
