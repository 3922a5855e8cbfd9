import pytest

from attnlab.sandbox import bubblewrap
from attnlab_grader.checking.version import checker_version
from attnlab_grader.commands.cli import main
from attnlab_grader.study.workspace import initialise
from tests.classes.term import StandIn


@pytest.fixture
def course(tmp_path, monkeypatch):
    """An instructor's course, which is also the current folder."""
    if why := bubblewrap.unavailable_reason():
        pytest.skip(str(why))
    initialise(tmp_path / "my course", instructor=True)
    monkeypatch.chdir(tmp_path / "my course")
    return tmp_path / "my course"


@pytest.fixture
def attnlab(capsys):
    def run(*arguments, status=0):
        actual = main([str(argument) for argument in arguments])
        said = "".join(capsys.readouterr())
        assert actual == status, said
        return said

    return run


@pytest.fixture
def checker(monkeypatch):
    """Stands in for the judge, so that a test of what happens to marks builds nothing."""
    yield StandIn(monkeypatch)
    checker_version.cache_clear()
