"""Modes, links, files that are not ours, and stores that are private or shared."""

import os
import stat
import tempfile
import traceback
from pathlib import Path

import pytest

import woodlot
from tests.store.test_checksums import KEY, create_artifact
from woodlot.store import cleanup, files, integrity
from woodlot.store.artifacts import Reference, Store
from woodlot.store.registry import Registry
from woodlot.store.runs import Run, Runs, generate_run_id

FORMAT_1 = Path(__file__).parents[1] / "release/format1"
TEAM = 61000


def get_mode(path):
    return stat.S_IMODE(os.stat(path).st_mode)


@pytest.mark.parametrize("family", ["forest", "linear", "forecaster"])
def test_saving_a_model_replaces_a_model_and_nothing_else(family, tmp_path):
    (header,) = FORMAT_1.glob(f"store/artifacts/{family}-*/*/model.json")
    model = woodlot.load_model(header.parent)
    for _ in range(2):
        model.save(str(tmp_path / "own"))
    for name in os.listdir(tmp_path / "own"):
        user_file = tmp_path / f"beside-{name}" / name
        user_file.parent.mkdir()
        user_file.write_text('{"format": "layers-model"}')
        with pytest.raises(woodlot.InputError, match=f"{name} is no part of a woodlot model"):
            model.save(str(user_file.parent))
        assert [sibling.read_text() for sibling in user_file.parent.iterdir()] == [
            '{"format": "layers-model"}'
        ]


def test_saving_a_model_does_not_replace_one_of_another_family(tmp_path):
    forest, linear = (
        woodlot.load_model(next(FORMAT_1.glob(f"store/artifacts/{family}-*/*/model.json")).parent)
        for family in ("forest", "linear")
    )
    forest.save(str(tmp_path))
    with pytest.raises(woodlot.InputError, match="holds a forest model"):
        linear.save(str(tmp_path))
    assert woodlot.load_model(tmp_path).digest == forest.digest


@pytest.mark.parametrize("original_mode", [0o600, 0o664])
def test_an_output_keeps_its_mode_and_its_link(original_mode, tmp_path):
    target, link = tmp_path / "target.csv", tmp_path / "link.csv"
    target.write_text("old")
    target.chmod(original_mode)
    link.symlink_to("target.csv")
    with files.open_for_writing(str(link)) as file:
        assert get_mode(file.name) == original_mode
        file.write(b"new")
    assert (link.is_symlink(), target.read_text(), get_mode(target)) == (True, "new", original_mode)


def test_an_output_that_is_a_pipe_stays_one(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        files.write_bytes(str(pipe), b"rows")
        assert reader.read() == b"rows"


def begin(store):
    Runs(store).begin(Run(generate_run_id(), "p", {}, "", [], status="completed"))


@pytest.mark.parametrize("first_use", [create_artifact, begin])
def test_a_new_store_is_private(first_use, store_directory):
    first_use(Store.get_default())
    assert get_mode(store_directory) == 0o700


def as_user(user, groups, clean_store):
    """Whether `clean_store` succeeds, for a user whose umask shares nothing."""
    if not (child := os.fork()):
        try:
            os.setgroups(groups)
            os.setgid(user)
            os.setuid(user)
            os.umask(0o077)
            clean_store()
            os._exit(0)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
    return os.waitpid(child, 0)[1] == 0


@pytest.mark.skipif(os.geteuid() != 0, reason="other user ids need root")
def test_a_team_shares_a_store_in_its_groups_directory():
    with tempfile.TemporaryDirectory() as directory:
        os.chown(directory, 0, TEAM)
        os.chmod(directory, 0o2770)
        store = Store(directory)

        def clean_store():
            begin(store)
            manifest = create_artifact(store)
            assert integrity.check_artifact(store, KEY)[1] == ""
            registry, model = Registry(store), Reference("model", manifest.folder, "digest", KEY)
            registry.promote(registry.add("m", model, generate_run_id()), "champion")
            cleanup.clean(store, keep=1)

        work_of = [as_user(user, [TEAM], clean_store) for user in (61001, 61002)]
        assert work_of == [True, True]
        assert Registry(store).find("m@champion").number == 2
        assert len(Runs(store).list_runs()[0]) == 1
        assert not as_user(61003, [], lambda: store.read(KEY))
