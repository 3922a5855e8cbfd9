"""Times as people, an LMS and nbgrader write them."""

import re
from datetime import UTC, datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

from dateutil import parser as dates
from dateutil import tz

from attnlab.errors import AttnlabError

_YEARS = range(1970, 3000)


def _named_zone(name: str | None, offset: int | None) -> Any:
    if offset is None and name and not tz.gettz(name):
        raise ValueError(name)
    return tz.gettz(name) if offset is None and name else offset


def find_zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (LookupError, ValueError, OSError):
        examples = "Europe/Berlin, America/New_York or UTC"
        raise AttnlabError(f"{name!r} is not a time zone. Give one such as {examples}.") from None


def parse_time(text: str, zone: str) -> datetime:
    """In UTC. Nothing is guessed: not a year, a zone, or whether the day or the month is first."""
    example = "Write it as 2027-03-14 23:59."
    is_iso = re.match(r"\s*\d{4}-", text)
    # Any part that the text leaves out, or leaves in doubt, then differs between the two readings.
    defaults = [(datetime(2000, 1, 1, 0, 0), False), (datetime(2004, 3, 2, 1, 0), not is_iso)]
    time: datetime
    try:
        plain = re.sub(r"(?:UTC|GMT)(?=[+-])", "", text)  # dateutil reverses the sign of UTC+1
        time, other = (
            dates.parse(plain, default=default, dayfirst=first, tzinfos=_named_zone)
            for default, first in defaults
        )
        if time.year not in _YEARS or abs(time.utcoffset() or timedelta()) > timedelta(hours=14):
            raise ValueError(text)
    except (ValueError, ArithmeticError, OSError):
        raise AttnlabError(f"{text!r} is not a date and a time. {example}") from None
    if time != other:
        raise AttnlabError(f"{text!r} needs a year, an unmistakable date and an hour. {example}")
    if time.tzinfo is None:
        if not zone:
            raise AttnlabError(f"{text!r} has no time zone. Set one with attnlab due --zone.")
        time = time.replace(tzinfo=find_zone(zone))
        if tz.datetime_ambiguous(time) or not tz.datetime_exists(time):
            raise AttnlabError(f"The clocks change at {text} in {zone}. Add an offset, as +01:00.")
    return time.astimezone(UTC)
