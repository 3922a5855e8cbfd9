"""Moodle's grading worksheet, in any language. Its titles vary, and their order does not."""

import functools
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from attnlab.errors import AttnlabError
from attnlab_grader.classroom.intake.people import squeezed

PARTICIPANT = re.compile(r"(\D*)(\d+)")
# Moodle's import wants these three, under the titles that it gave them.
REQUIRED = {
    "identifier": "Identifier",
    "grade": "Grade",
    "lastmodifiedgrade": "Last modified (grade)",
}

_NUMBER = re.compile(r"\d+([.,]\d+)?")
_TIME_OR_NONE = re.compile(r"-|.*\d{4}.*\d[:.h] ?\d\d.*")
# Columns that may or may not be there, and so have no fixed place.
_OPTIONAL = {
    "group": re.compile(r"gr(ou|u|oe)p+[eo]?"),
    "idnumber": re.compile(r"idnummer|matrikelnummer|numérodidentification|númerodeid"),
    "username": re.compile(r"anmeldename|nomdutilisateur|nombredeusuario"),
}
_LANGUAGES = {"vollständigername": "German", "nomcomplet": "French", "nombrecompleto": "Spanish"}
_LOCALES = "de fr es it pt nl sv da nb fi pl cs hu ro tr ru uk el ca".split()  # noqa: SIM905


@dataclass(frozen=True)
class Worksheet:
    """What an upload has to match."""

    titles: dict[str, str]  # by the English title, squeezed
    prefix: str  # of a participant's number
    maximum: float | None  # None where the file does not say
    has_scale: bool = False  # in place of points


def _by_order(header: list[str], rows: Sequence[list[str]]) -> list[str] | None:
    """Identifier, [full name, identity fields], status, ..., grade, maximum, ..., two times."""
    columns = [[row[n] if n < len(row) else "" for row in rows] for n in range(len(header))]
    numbered = [PARTICIPANT.fullmatch(cell) for cell in columns[0]]
    if len({found[1] if found else None for found in numbered}) != 1 or not numbered[0]:
        return None
    times = [n for n, cells in enumerate(columns) if all(map(_TIME_OR_NONE.fullmatch, cells))]
    for maximum in reversed(range(3, len(header))):
        is_constant = len(set(columns[maximum])) == 1 and _NUMBER.fullmatch(columns[maximum][0])
        if is_constant and len(later := [n for n in times if n > maximum]) > 1:
            break
    else:
        return None
    titles = [""] * len(header)
    for n, title in enumerate(map(squeezed, header[:maximum])):
        titles[n] = next((name for name, form in _OPTIONAL.items() if form.fullmatch(title)), "")
        if any("@" in cell for cell in columns[n]) and not titles[n]:
            titles[n] = "emailaddress"
    is_blind = squeezed(header[1]).startswith(("stat", "estado"))
    titles[:2] = "identifier", "" if is_blind else "fullname"
    titles[maximum - 1 : maximum + 1] = "grade", "maximumgrade"
    titles[later[0]], titles[later[-1]] = "lastmodifiedsubmission", "lastmodifiedgrade"
    return titles


def english_titles(header: list[str], rows: Sequence[list[str]]) -> list[str] | None:
    """Squeezed, and empty for a column that is of no use. None if this is no worksheet."""
    titles = list(map(squeezed, header))
    if {"identifier", "grade"} <= set(titles):
        return titles
    language = next(filter(None, map(_LANGUAGES.get, titles)), "")
    if (
        rows
        and (not language or "".join(titles[1:2]) in _LANGUAGES)
        and (ordered := _by_order(header, rows))
    ):
        return ordered
    if language and rows and any(re.match(r"(Teilnehmer|Participant)\D*\d", c) for c in rows[0]):
        problem = (
            f"it is a Moodle worksheet in {language}, with a scale, or with its columns changed"
        )
        raise AttnlabError(f"{problem}. Give it as Moodle made it, or download it in English")
    return None


def describe(header: list[str], titles: list[str], first: dict[str, str]) -> Worksheet:
    maximum = _NUMBER.fullmatch(first.get("maximumgrade", ""))
    participant = PARTICIPANT.fullmatch(first.get("identifier", ""))
    return Worksheet(
        REQUIRED | dict(zip(titles, header, strict=True)),
        participant[1] if participant else "Participant ",
        float(maximum[0].replace(",", ".")) if maximum else None,
        "scale" in titles,
    )


@functools.cache
def _months() -> dict[str, int]:
    from babel.dates import get_month_names

    numbers = defaultdict[str, set[int]](set)
    for locale in _LOCALES:
        for context in ("format", "stand-alone"):
            for number, name in get_month_names("wide", context, locale).items():
                numbers[name.casefold().split()[-1]].add(number)
    return {name: found.pop() for name, found in numbers.items() if len(found) == 1}


def plain_time(text: str) -> str:
    """From "Montag, 15. März 2027, 09:05". Any other text is left as it is."""
    form = r"\D*(\d\d?)\.? (?:de |d’|d')?(\w+),? (?:de )?(\d{4})\D*(\d\d?)[:.h] ?(\d\d)"
    if (found := re.fullmatch(form, unicodedata.normalize("NFC", text))) and (
        month := _months().get(found[2].casefold())
    ):
        return f"{found[3]}-{month:02}-{found[1]:0>2} {found[4]:0>2}:{found[5]}"
    return text


def extension(cells: Sequence[str]) -> str:
    """From "Extension granted until: TIME", which is the only status that has a time."""
    found = filter(None, (re.search(r":\s([^:]*\d{4}\D*\d\d?:\d\d(?: ?[AP]M)?)", c) for c in cells))
    return next((plain_time(each[1]) for each in found), "")
