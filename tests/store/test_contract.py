"""What the store needs of a place, on each kind of place."""

import random
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.pipelines import generate_sales
from woodlot import notices
from woodlot.data.table import Table
from woodlot.errors import InputError
from woodlot.store import cleanup, files
from woodlot.store.artifacts import Manifest, Reference, Store
from woodlot.store.registry import Registry

ATOMIC = ["local", *(pytest.param(scheme, marks=pytest.mark.slow) for scheme in ("gs", "s3"))]
racing = pytest.mark.parametrize("root", ATOMIC, indirect=True)
KEY = "load-" + "0" * 20


@pytest.fixture(params=[*ATOMIC, "memory", "file"])
def root(request, tmp_path):
    """`memory` and `file` are fsspec's own: one without a rename, and one with real directories."""
    if service := {"gs": "storage", "s3": "s3"}.get(request.param):
        request.getfixturevalue(service)
    directory = {"memory": uuid.uuid4().hex, "file": tmp_path}.get(request.param, "bucket")
    return f"{tmp_path}/top" if request.param == "local" else f"{request.param}://{directory}/top"


def run_concurrently(count, action):
    start = threading.Barrier(count)

    def run(number):
        start.wait()
        return action(number)

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(run, range(count)))


def create_attempt(store, text):
    with store.begin_attempt(KEY) as directory:
        files.write_bytes(f"{directory}/part", text.encode())
    outputs = {"": Reference("table", directory, text)}
    return Manifest(KEY, "load", directory, {}, {}, outputs, "", {}, [], "run", "data", 0.0)


def build_reference(number):
    return Reference("model", f"/models/{number}", f"digest{number}", f"forest-{number:020}")


def test_a_listing_holds_a_directorys_own_files_and_not_its_namesakes(root):
    for name in ("in/a", "in/deep/b", "inner/c", "in.csv"):
        files.write_bytes(f"{root}/{name}", name.encode())
    assert files.list_names(f"{root}/in") == ["a", "deep"]
    assert {name: entry.size for name, entry in files.list_files(f"{root}/in").items()} == {
        f"{root}/in/a": 4,
        f"{root}/in/deep/b": 9,
    }
    assert files.describe(f"{root}/in").is_directory
    assert (files.list_names(f"{root}/i"), files.describe(f"{root}/i")) == ([], None)
    files.remove(f"{root}/in")
    assert files.list_names(root) == ["in.csv", "inner"]


@pytest.mark.parametrize("name", ["a[1]", "a*", "a?", "a#1", "a b+%31é"])
def test_a_name_is_never_a_pattern(root, name):
    for file_name in ("a1", name):
        files.write_bytes(f"{root}/{file_name}/{file_name}", file_name.encode())
    assert files.read_bytes(f"{root}/{name}/{name}") == name.encode()
    assert list(files.walk(f"{root}/{name}")) == [name]
    files.remove(f"{root}/{name}")
    assert list(files.walk(root)) == ["a1/a1"]


def test_a_write_that_fails_leaves_what_was_there(root):
    def write():
        with files.open_for_writing(f"{root}/out") as file:
            file.write(b"half")
            raise KeyboardInterrupt

    files.write_bytes(f"{root}/out", b"old")
    with pytest.raises(KeyboardInterrupt):
        write()
    assert (files.list_names(root), files.read_bytes(f"{root}/out")) == (["out"], b"old")


@pytest.mark.parametrize("size", [10, 6 * 2**20])
def test_an_exclusive_write_loses_to_an_earlier_one(root, size):
    # Seeded: gcsfs puts a bare LF before the boundary, so the emulator drops a last byte of CR.
    content = random.Random(0).randbytes(size)
    files.write_bytes(f"{root}/once", content, exclusive=True)
    with pytest.raises(FileExistsError):
        files.write_bytes(f"{root}/once", content[::-1], exclusive=True)
    with files.open_for_reading(f"{root}/once") as file:
        file.seek(3)
        assert file.read() == content[3:]


@racing
def test_racing_runs_agree_on_one_artifact(root):
    store = Store(root)
    attempts = [create_attempt(store, f"run {number}") for number in range(4)]
    (directory,) = {
        committed.folder
        for committed in run_concurrently(4, lambda number: store.commit(attempts[number]))
    }
    assert store.read(KEY).folder == directory
    assert files.list_names(store.get_path("artifacts", KEY)) == [directory[-8:], "manifest.json"]


@racing
def test_racing_registrations_and_promotions_all_count(root):
    registry = Registry(Store(root))
    versions = run_concurrently(
        4, lambda number: registry.add("churn", build_reference(number), f"run {number}")
    )
    assert sorted(version.number for version in versions) == [1, 2, 3, 4]
    assert [registry.find(str(version)).digest for version in versions] == [
        f"digest{n}" for n in range(4)
    ]
    run_concurrently(4, lambda number: registry.promote(versions[number], "champion"))
    assert sorted(registry.read_alias("churn", "champion").history) == [1, 2, 3, 4]


def test_a_registry_without_conditional_writes_is_refused_before_anything_is_written():
    store_directory = f"memory://{uuid.uuid4().hex}"
    with pytest.raises(InputError, match="no conditional writes"):
        Registry(Store(store_directory)).add("churn", build_reference(1), "run")
    assert not files.exists(store_directory)


def test_clean_spares_new_work_until_its_grace_is_over(root, monkeypatch):
    store = Store(root)
    begun = time.time()
    create_attempt(store, "unrecorded")
    assert all(abs(modified_time - begun) < 3600 for _, modified_time in files.walk(root).values())
    assert cleanup.clean(store, keep=0) == []
    monkeypatch.setattr(cleanup, "GRACE_SECONDS", -3600)
    assert [removal.bytes for removal in cleanup.clean(store, keep=0)] == [10]
    assert files.walk(root) == {}


def test_a_table_is_loaded_from_it_and_into_it(root):
    from woodlot.data.load.loader import load
    from woodlot.schemas.stages.load import Load

    frame = generate_sales(100)
    for index in range(2):
        part = frame[index * 50 : index * 50 + 50].to_csv(index=False)
        files.write_bytes(f"{root}/in[1]/part-{index}.csv", part.encode())
    with notices.collect():
        table = load(Load(source=f"{root}/in[1]"), f"{root}/table[1]")
    assert Table.open(table.folder).read()["visits"].to_pylist() == list(frame.visits)
