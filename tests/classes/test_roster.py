import pytest

from attnlab.errors import AttnlabError
from attnlab_grader.classroom.grading.matching import Matcher
from attnlab_grader.classroom.grading.roll import Listings
from attnlab_grader.classroom.intake.lms_names import Sender
from attnlab_grader.classroom.intake.people import Person, Roster
from attnlab_grader.classroom.intake.roster import read_roster

PLAIN = "id,name\n007,Студент Один\n08,学生二\n"
CANVAS = """Student,ID,SIS User ID,SIS Login ID,Section,Quiz (12)
    Points Possible,,,,,10
"One, Student",4711,007,student01,A,9
"Student, Test",4799,,abc,A,
"""
MOODLE = """Identifier,"Full name","Email address",Status,Grade,"Last modified (submission)"
"Participant 31","Student One",student01@example.org,Submitted,,"Monday, 15 March 2027, 9:05 AM"
"Participant 32",,,"No submission",,-
"""


def read(tmp_path, content):
    (tmp_path / "roster.csv").write_bytes(content.encode() if isinstance(content, str) else content)
    return read_roster(tmp_path / "roster.csv")


@pytest.mark.parametrize(
    "content",
    [
        PLAIN,
        PLAIN.replace(",", ";").replace("\n", "\r\n").encode("utf-8-sig"),
        PLAIN.replace(",", "\t").encode("utf-16"),
        PLAIN.replace("id,name", " Student ID , FULL NAME"),
        "Class list, spring\n\n" + PLAIN.replace("\n", "\n,\n\n"),
        "Student,list for the spring\n" + PLAIN,
        "sep=;\n" + PLAIN.replace(",", ";"),
        PLAIN.replace("007", '"=""007"""').replace("08", "'08"),
        PLAIN + "007,Студент Один\n",
        "Last name,First name,ID number\nОдин,Студент,007\n学生二,,08",
    ],
)
def test_as_spreadsheets_save_it(content, tmp_path):
    people = [(person.id, person.name) for person in read(tmp_path, content).people]
    assert people == [("007", "Студент Один"), ("08", "学生二")]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_a_few_accents_are_not_taken_for_another_script(encoding, tmp_path, capsys):
    text = (
        "id,name\nstudent01,Élève Un\nstudent02,Schüler Zwei\nstudent03,Three\nstudent01,Élève Un"
    )
    names = [person.name for person in read(tmp_path, text.encode(encoding)).people]
    assert names == ["Élève Un", "Schüler Zwei", "Three"]
    assert ("not UTF-8" in capsys.readouterr().out) == (encoding != "utf-8")


def test_utf_8_is_never_taken_for_another_encoding(tmp_path):
    (person,) = read(tmp_path, "id,name\n1,Élève Vébé-Saçrîvä\n").people
    assert person.name == "Élève Vébé-Saçrîvä"


def test_an_lms_s_own_export(tmp_path):
    (person,) = read(tmp_path, CANVAS).people
    assert (person.id, person.canvas_id, person.name) == ("007", "4711", "One, Student")
    named, blind = read(tmp_path, MOODLE).listings
    assert (named.id, named.participant) == ("student01@example.org", "31")
    assert (blind.id, blind.participant, blind.submitted) == ("32", "32", "")


@pytest.mark.parametrize(
    "content, words",
    [
        ("name,mark\nStudent One,3\n", "no column of ids"),
        ("id,name\n", "no students"),
        ("id,name\n1,Student One\n,Student Two\n", "line 3: Student Two has no id"),
        ("id,name\n1,Student One\n1,Student Two\n", "line 3: .* both have the id 1"),
        ("id,name\n2.02701E+11,Student One\n", "rounded"),
        ("Vollständiger Name,ID\nSchüler Eins,Teilnehmer/in31\n", "worksheet in German"),
        (b"PK\3\4 a workbook", "Save it as CSV"),
    ],
)
def test_what_cannot_be_read_is_named(content, words, tmp_path):
    with pytest.raises(AttnlabError, match=words):
        read(tmp_path, content)


PEOPLE = [
    Person("007", "Student One", other_ids=["student01"]),
    Person("31", "Two, Student"),
    Person("a", "Same Name"),
    Person("b", "Same Name"),
    Person("c", "Student Five", canvas_id="4715"),
]


@pytest.mark.parametrize(
    "senders, ids",
    [
        ([("folder", "7", ""), ("folder", "nobody", "")], ["007", None]),
        ([("folder", "STUDENT01", "")], ["007"]),
        ([("folder", "7", ""), ("folder", "007", "")], ["007", "007"]),
        ([("canvas", "4711", "onestudent"), ("canvas", "4715", "renamed")], ["007", "c"]),
        ([("canvas", "4799", "fivestudent")], [None]),
        ([("moodle", "31", "Student One"), ("moodle", "32", "Student Two")], ["007", "31"]),
        ([("moodle", "1", "Same Name")], [None]),
        ([("moodle", "1", "Student One"), ("moodle", "2", "Student One")], [None, None]),
    ],
)
def test_a_sender_is_matched_only_where_one_person_fits(senders, ids):
    senders = [Sender(*sender) for sender in senders]
    found = Matcher(Roster(PEOPLE), Listings()).identify(senders)
    assert [next((p.id for p in found[sender].people), None) for sender in senders] == ids
