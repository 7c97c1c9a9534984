"""The cache in a file."""

import os
import random
import sqlite3
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing as closed
from pathlib import Path

import pytest

from tests.caching.helpers import PATIENCE
from vernllm import LLMError
from vernllm.caches import SQLiteCache
from vernllm.testing import FakeProvider


@pytest.fixture
def path(tmp_path):
    return tmp_path / "cache.db"


def sql(path, statement):
    with closed(sqlite3.connect(path, isolation_level=None)) as db:
        return db.execute(statement).fetchall()


def filled(path):
    with closed(SQLiteCache(path)) as cache:
        for number in range(40):
            cache.set(str(number), bytes(1000), 60)
    return path.read_bytes()


def test_entries_outlive_the_cache_object_and_close_is_not_final(path, closing):
    cache = closing(SQLiteCache(str(path)))
    cache.set("k", b"kept", 60)
    cache.close()
    assert os.listdir(path.parent) == ["cache.db"]
    assert closing(SQLiteCache(path)).get("k") == cache.get("k") == b"kept"
    assert sql(path, "PRAGMA journal_mode") == [("wal",)]


@pytest.mark.skipif(os.name != "posix", reason="file modes are POSIX")
def test_only_the_owner_can_read_what_is_created(tmp_path, closing):
    path, link = tmp_path / "new" / "odd ?#%41.db", tmp_path / "link"
    link.symlink_to(path)
    umask = os.umask(0)
    try:
        closing(SQLiteCache(link)).set("k", b"private", 60)
    finally:
        os.umask(umask)
    modes = {file.name: stat.S_IMODE(file.stat().st_mode) for file in (path.parent, *path.parent.iterdir())}
    assert modes == {"new": 0o700, **{path.name + end: 0o600 for end in ("", "-wal", "-shm")}}


def test_the_file_stays_within_its_bound_and_keeps_the_newest(path):
    sizes, bound = random.Random(1), 300_000
    with closed(SQLiteCache(path, max_bytes=bound)) as cache:
        for number in range(600):
            cache.set(f"{number:064}", bytes(sizes.choice([10, 700, 2100, 4100, 60_000])), 60)
            assert cache.get(f"{max(number - 2, 0):064}") is not None
        assert cache.get(f"{0:064}") is None
    assert bound / 2 < path.stat().st_size <= bound


def test_expired_entries_go_before_live_ones(path, closing):
    cache = closing(SQLiteCache(path, max_bytes=200_000))
    cache.set("oldest", b"live", 60)
    for number in range(100):
        cache.set(str(number), bytes(20_000), 1e-9)
    assert cache.get("oldest") == b"live"
    assert sql(path, "SELECT count(*) FROM entries") == [(2,)]


def test_an_entry_too_large_evicts_nothing(client, path, closing, caplog):
    llm = client(FakeProvider("small", "x" * 300_000), cache=closing(SQLiteCache(path, max_bytes=200_000)))
    llm.cached_call("one")
    assert len(llm.cached_call("two").content) == 300_000
    assert "does not fit in max_bytes=200000" in caplog.text
    assert llm.cached_call("one").meta.origin == "cache"


WRITER = """
import sys
from vernllm.caches import SQLiteCache
print(flush=True)
sys.stdin.read()
for file in range(10):
    cache = SQLiteCache(f"{sys.argv[1]}/{file}.db")
    for number in range(10):
        cache.set(f"{sys.argv[2]} {number}", b"x", 60)
"""


def test_processes_create_and_write_one_file_at_once(tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    writers = [subprocess.Popen([sys.executable, "-c", WRITER, tmp_path, name], **pipes) for name in "abcd"]
    for writer in writers:
        writer.stdout.readline()
        writer.stdout.close()
    for writer in writers:
        writer.stdin.close()
    assert [writer.wait(PATIENCE) for writer in writers] == [0] * 4
    assert [sql(file, "SELECT count(*) FROM entries") for file in tmp_path.glob("*.db")] == [[(40,)]] * 10


def test_threads_share_one_object(path, closing):
    cache = closing(SQLiteCache(path))

    def round_trip(number):
        cache.set(str(number), b"%d" % number, 60)
        return int(cache.get(str(number)))

    with ThreadPoolExecutor(16) as threads:
        assert list(threads.map(round_trip, range(300))) == list(range(300))


FORKS = """
import os, sys, threading
from vernllm.caches import SQLiteCache
cache, stop = SQLiteCache(sys.argv[1]), threading.Event()

def keep_busy():
    while not stop.wait(0.0001):
        cache.set("busy", b"x", 60)

thread = threading.Thread(target=keep_busy)
thread.start()
cache.set("parent", b"x", 60)
(opened, tell_opened), (closed, tell_closed) = os.pipe(), os.pipe()
if os.fork() == 0:
    seen = cache.get("parent")
    cache.set("child", b"early", 60)
    os.write(tell_opened, b".")
    os.read(closed, 1)
    cache.set("child", b"after the parent closed", 60)
    os._exit(0 if seen else 1)
os.read(opened, 1)
stop.set()
thread.join()
cache.close()
os.write(tell_closed, b".")
print(os.wait()[1], cache.get("child").decode())
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork here")
def test_a_forked_child_holds_locks_of_its_own(path):
    output = subprocess.check_output([sys.executable, "-c", FORKS, path], text=True, timeout=PATIENCE)
    assert output.strip() == "0 after the parent closed"


def test_a_write_lock_held_elsewhere_does_not_stop_reads(path, closing):
    filled(path)
    closing(sqlite3.connect(path, isolation_level=None)).execute("BEGIN IMMEDIATE")
    assert closing(SQLiteCache(path)).get("0") == bytes(1000)


@pytest.mark.parametrize(
    "damage",
    [
        lambda whole: whole[: len(whole) // 2],
        lambda whole: whole[:4096] + b"\xa5" * (len(whole) - 4096),
        lambda whole: whole[:100] + b"\xa5" * (len(whole) - 100),
        lambda whole: b"",
    ],
    ids=["cut short", "pages", "schema", "emptied"],
)
def test_a_damaged_cache_starts_afresh(client, path, closing, damage):
    path.write_bytes(damage(filled(path)))
    llm = client(FakeProvider("ok"), cache=closing(SQLiteCache(path)))
    assert [llm.cached_call("Hi").meta.origin for _ in range(2)] == ["provider", "cache"]
    assert sql(path, "PRAGMA integrity_check") == [("ok",)]


def test_random_damage_fails_no_call(client, path):
    whole, chance = filled(path), random.Random(1)
    for _ in range(25):
        damaged = bytearray(whole)
        for _ in range(chance.choice([1, 20, 500])):
            damaged[chance.randrange(100, chance.choice([4096, 16384]))] = chance.randrange(256)
        path.write_bytes(damaged)
        with closed(SQLiteCache(path)) as cache:
            assert client(FakeProvider("ok"), cache=cache).cached_call("Hi", cache_key="7").content == "ok"


def newer(path):
    filled(path)
    sql(path, "PRAGMA user_version = 2")


def damaged_database(path):
    sql(path, "CREATE TABLE entries (note)")
    path.write_bytes(path.read_bytes()[:100] + b"\xa5" * 8092)


@pytest.mark.parametrize(
    "make",
    [
        lambda path: path.write_text("My notes.\n" * 500),
        lambda path: path.write_text("short"),
        lambda path: path.write_text("\n"),
        newer,
        damaged_database,
    ],
)
def test_a_file_that_cannot_be_read_is_left_alone_until_it_is_removed(client, path, closing, caplog, make):
    make(path)
    before = path.read_bytes()
    llm = client(FakeProvider(then="ok"), cache=closing(SQLiteCache(path)))
    assert str(path) in caplog.text
    assert "left as it is" in caplog.text
    assert [llm.cached_call("Hi").meta.origin for _ in range(2)] == ["provider"] * 2
    with pytest.raises(LLMError, match="cache_delete_failed"):
        llm.delete_cached("Hi")
    assert (os.listdir(path.parent), path.read_bytes()) == (["cache.db"], before)
    path.unlink()
    assert [llm.cached_call("Hi").meta.origin for _ in range(2)] == ["provider", "cache"]


def test_another_programs_database_is_refused_untouched(path):
    sql(path, "CREATE TABLE entries (key, expires_at, value)")
    before = path.read_bytes()
    with pytest.raises(LLMError, match="another program's database"):
        SQLiteCache(path)
    assert (os.listdir(path.parent), path.read_bytes()) == (["cache.db"], before)


def test_a_bad_setting_is_named(path):
    path.write_text("a file, not a directory")
    for wrong in ("", ":memory:", None, path.parent, path / "below.db"):
        with pytest.raises(LLMError, match="path"):
            SQLiteCache(wrong)
    with pytest.raises(LLMError, match="max_bytes"):
        SQLiteCache(path, max_bytes=100)


def test_a_file_of_version_1_still_opens(client, path, closing):
    with closed(sqlite3.connect(path)) as db:
        db.executescript((Path(__file__).parent / "stored" / "cache_v1.sql").read_text())
    llm = client(FakeProvider("new"), cache=closing(SQLiteCache(path)))
    assert llm.cached_call("Hi", cache_key="k", cache_namespace="n").content == "Stored by version 1."
    assert [llm.cached_call("Hi").meta.origin for _ in range(2)] == ["provider", "cache"]
