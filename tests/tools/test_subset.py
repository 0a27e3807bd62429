"""How `./dev test WHAT` and `./dev test --quick` choose their tests."""

import pytest

from tools.subset import TESTS, Choice, NoMatchError, choose, files_in, quick_choices

THIS_FILE = TESTS / "tools/test_subset.py"
CHANNEL = TESTS / "proto/test_channel.c"


@pytest.fixture(autouse=True)
def _in_the_root(monkeypatch):
    monkeypatch.chdir(TESTS.parent)


@pytest.mark.parametrize(
    "what", ["server", "server/", "tests/server", "daemon/server", "daemon/server/requests"]
)
def test_a_folder_gives_its_files_in_both_languages(what):
    files = [choice.file for choice in choose(what)]
    assert files == files_in(TESTS / "server")
    assert {file.suffix for file in files} == {".c", ".py"}


@pytest.mark.parametrize("what", ["proto/test_channel.c", "test_channel", "larger_than_the_socket"])
def test_a_unit_test_is_found_by_path_or_name(what):
    assert [(choice.file, choice.is_unit_test) for choice in choose(what)] == [(CHANNEL, True)]


def test_part_of_a_name_gives_that_test_alone():
    name = "test_part_of_a_name_gives_that_test_alone"
    assert choose("gives_that_test_alone") == [Choice(THIS_FILE, name)]
    assert choose(f"tools/test_subset.py::{name}") == [Choice(THIS_FILE, name)]
    assert choose(f"test_subset.py::{name}") == [Choice(THIS_FILE, name)]


def test_a_client_in_c_runs_through_pytest():
    (choice,) = choose("test_client_data")
    assert not choice.is_unit_test
    assert choice.pytest_id.endswith("test_c_clients.py::test_c_client[test_client_data]")


@pytest.mark.parametrize("what", ["nonesuch", "support/", "tools/test_subset.py::test_nonesuch"])
def test_a_word_that_matches_nothing_is_an_error(what):
    with pytest.raises(NoMatchError, match=what):
        choose(what)


def test_the_quick_list_is_current_and_touches_every_folder():
    touched = {folder for choice in quick_choices() for folder in choice.file.parents}
    assert {file.parent for file in files_in(TESTS)} - touched == {TESTS / "tools/soak"}
