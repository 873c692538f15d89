"""Finds the dates and times in a text, and says which of them are readings of the clock."""

import functools
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, tzinfo

_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_MONTH = rf"(?:{'|'.join(_MONTHS)})[a-z]{{0,6}}"
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_TIME = r"\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?:\ ?[AaPp][Mm])?(?:Z|\ ?[+-]\d\d:?\d\d)?"
_READING = re.compile(
    rf"""(?<![A-Za-z\d])(?:
        (?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]{{0,6}},?\ )?
        (?:
            (?: \d{{4}}[-/]\d\d[-/]\d\d | \d\d?[-/.]\d\d?[-/.]\d{{4}}
              | {_MONTH}\ {_DAY},?\ \d{{4}} | {_DAY}\ {_MONTH},?\ \d{{4}}
            ) (?:(?:T|,?\ |\ at\ ){_TIME})?
          | {_MONTH}\ \ ?\d\d?\ {_TIME}\ \d{{4}}
        )
        | {_TIME}
        | 1\d{{9}}(?:\d{{3}}|\d{{9}}|\.\d+)?
        | 20\d{{6}}(?:[-_T]?\d{{6}})?
    )(?![A-Za-z\d])""",
    re.VERBOSE | re.ASCII,
)
_TIME_FIELDS = re.compile(
    r"(\d\d?):(\d\d)(?::(\d\d)(\.\d+)?)? ?([AaPp][Mm])? ?(Z|[+-]\d\d:?\d\d)?", re.ASCII
)
_DAY_SECONDS = 86400


def split(text: str) -> tuple[str, list[str]]:
    """The text with a mark in the place of each date or time, and those in their order."""
    found: list[str] = []

    def take(match: re.Match[str]) -> str:
        found.append(match[0])
        return "\0"

    return _READING.sub(take, text), found


def is_between(reading: str, start: float, end: float) -> bool:
    """Whether the clock showed this at some moment from `start` to `end`.

    A reading that names no zone may be local time or UTC.
    """
    today = date.fromtimestamp(end)
    return any(at <= end and start < at + length for at, length in _spans(reading, today))


@functools.lru_cache(maxsize=4096)
def _spans(reading: str, today: date) -> list[tuple[float, float]]:
    """When each thing that it could mean began, and for how many seconds the clock showed it."""
    if compact := re.fullmatch(r"(20\d\d)(\d\d)(\d\d)(?:[-_T]?(\d\d)(\d\d)(\d\d))?", reading):
        clock = ":".join(filter(None, compact.groups()[3:]))
        reading = f"{'-'.join(compact.groups()[:3])} {clock}"
    elif re.fullmatch(r"\d{10,}(\.\d+)?", reading):
        digits = reading.replace(".", "")
        return [(float(f"{digits[:10]}.{digits[10:]}0"), 10.0 ** (10 - len(digits)))]
    spans = []
    with suppress(ValueError, OverflowError, OSError):
        at, length, zones = _time_of_day(_TIME_FIELDS.search(reading))
        rest = _TIME_FIELDS.sub(" ", reading).strip()
        days = _dates(rest) if rest else (today + timedelta(it) for it in (-1, 0, 1))
        for day in days:
            spans += [(datetime.combine(day, at, zone).timestamp(), length) for zone in zones]
    return spans


def _time_of_day(match: re.Match[str] | None) -> tuple[time, float, list[tzinfo | None]]:
    if match is None:
        return time(), _DAY_SECONDS, [None, UTC]
    hour, minute, second, fraction, half, offset = match.groups()
    hours = int(hour) % 12 + 12 * (half.lower() == "pm") if half else int(hour)
    at = time(hours, int(minute), int(second or 0), int(float(fraction or 0) * 1e6))
    length = 10.0 ** (1 - len(fraction)) if fraction else 1 if second else 60
    return at, length, [datetime.strptime(offset, "%z").tzinfo] if offset else [None, UTC]


def _dates(text: str) -> Iterator[date]:
    numbers = [int(it) for it in re.findall(r"\d+", text)]
    if month := re.search("|".join(_MONTHS), text):
        orders = [(numbers[1], _MONTHS.index(month[0]) + 1, numbers[0])]
    elif numbers[0] > 99:
        orders = [(numbers[0], numbers[1], numbers[2])]
    else:
        orders = [(numbers[2], numbers[1], numbers[0]), (numbers[2], numbers[0], numbers[1])]
    for order in orders:
        with suppress(ValueError):
            yield date(*order)
