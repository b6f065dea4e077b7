"""The file itself: kills, full disks, rival writers, damage and formats."""

import contextlib
import enum
import errno
import fcntl
import functools
import io
import json
import operator
import os
import pickle
import random
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import mtc
from mtc.engine.journal.database import Database
from mtc.engine.journal.records import decode
from mtc.model.packing import pack
from tests.scripts import eventually, run_script, start_script, write_script

FORMAT_1 = Path(__file__).with_name("format-1.journal")
negate = mtc.task(operator.neg)

NOISE = """
    import json, os, signal, time
    import mtc

    signal.signal(signal.SIGINT, signal.default_int_handler)

    @mtc.task
    def noise(_):
        time.sleep(0.006)
        return os.urandom(8).hex()

    with mtc.Engine(gpus=0, cpus=2, journal="run.journal") as engine:
        values = noise.map([0] * 1000)
        for row, value in enumerate(values):
            print(row, value.result(), flush=True)
    print(json.dumps([values.result(), engine.report().restored]))
"""


def read_rows(process, count):
    return dict(process.stdout.readline().split() for _ in range(count))


def finish(folder):
    return json.loads(run_script(folder, NOISE)[0].splitlines()[-1])


def test_a_thousand_equal_calls_stay_distinct_through_kills(folder):
    chance = random.Random(0)
    for count in (1, 100):
        process = start_script(folder, NOISE)
        read_rows(process, count)
        time.sleep(chance.uniform(0, 0.3))
        process.kill()
        process.communicate()
    process = start_script(folder, NOISE)
    seen = read_rows(process, 400)
    time.sleep(1)
    process.kill()
    process.communicate()
    values, restored = finish(folder)
    assert len(set(values)) == 1000 and restored >= 400
    assert {row: values[int(row)] for row in seen} == seen


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_an_interruption_keeps_every_finished_result(folder, ending):
    process = start_script(folder, NOISE.replace("0.006", "0.002"))
    seen = read_rows(process, 300)
    process.send_signal(ending)
    seen |= dict(line.split() for line in process.stdout if len(line.split()) == 2)
    process.communicate()
    output, _ = run_script(folder, NOISE.replace("0.006", "0.002"))
    values, _ = json.loads(output.splitlines()[-1])
    assert {row: values[int(row)] for row in seen} == seen


def test_a_kill_in_the_middle_of_a_large_value_loses_only_that(folder):
    script = """
        import numpy as np, mtc

        with mtc.Engine(gpus=0, cpus=1, journal="run.journal") as engine:
            mtc.task(abs)(-1).result()
            ones = mtc.task(lambda: np.ones(100 << 20, np.uint8))().result()
        print(ones.sum() >> 20, engine.report().restored > 0)
    """
    process, journal = start_script(folder, script), folder / "run.journal"
    eventually(lambda: journal.exists() and journal.stat().st_size > 60 << 20)
    process.kill()
    process.communicate()
    assert run_script(folder, script)[0] == "100 True\n"
    assert journal.stat().st_size < 110 << 20


FILLING = """
    import os, resource, time, mtc

    if limit := int(os.environ.get("LIMIT", 0)):
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
    make = mtc.task(lambda n: bytes([n]) * 20_000)
    with mtc.Engine(gpus=0, cpus=1, journal="disk/run.journal") as engine:
        make.map(range(10)).result()
        time.sleep(1)
        assert make.map(range(10, 200)).result()[-1] == bytes([199]) * 20_000
    print(engine.report().restored >= 10)
"""

# It overflows, is run again with no room at all, and is finished once there is room.
ON_A_SMALL_DISK = """
mkdir disk
mount -t tmpfs -o size=1m none disk
"$@"
cat /dev/zero >disk/filler
"$@"
mount -o remount,size=20m disk
"$@"
"""


def test_a_quota_ends_the_run_clearly_and_spoils_nothing(folder):
    _, errors = run_script(folder, FILLING, 1, LIMIT="1000000")
    assert "JournalError: The journal disk/run.journal can't be written" in errors
    assert "Make room" in errors
    assert run_script(folder, FILLING)[0] == "True\n"


def test_a_full_disk_ends_the_run_clearly_and_spoils_nothing(folder):
    private = ["unshare", "--user", "--map-root-user", "--mount"]
    mounting = [*private, "mount", "-t", "tmpfs", "none", folder]
    if not shutil.which("unshare") or subprocess.run(mounting, capture_output=True).returncode:
        pytest.skip("mount namespaces are not allowed here")
    script = [sys.executable, write_script(folder, FILLING)]
    command = [*private, "sh", "-c", ON_A_SMALL_DISK, "-", *script]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stdout == "True\n", done.stderr
    assert done.stderr.count("database or disk is full. Make room") == 2


def test_a_second_writer_is_refused_while_the_first_lives(run):
    with mtc.Engine(gpus=0, cpus=1, journal="run.journal"):
        with pytest.raises(mtc.JournalError, match="Another run is using it"):
            mtc.Engine(gpus=0, cpus=1, journal="run.journal").start()
        negate(1).result()
    assert run(lambda: negate(1)) == (-1, 1)


@pytest.mark.parametrize(
    ("number", "remedy"),
    [(errno.EACCES, "Another run"), (errno.ENOSYS, "no locks"), (524, "no locks")],
)
def test_each_way_of_refusing_a_lock_has_its_remedy(monkeypatch, number, remedy):
    def refuse(*arguments):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(fcntl, "fcntl", refuse)
    monkeypatch.setattr(fcntl, "flock", refuse)
    with pytest.raises(mtc.JournalError, match=remedy):
        Database(Path("run.journal"))


def test_the_lock_survives_a_script_that_reads_its_own_journal(folder):
    script = """
        import sqlite3, mtc

        try:
            mtc.Engine(gpus=0, cpus=1, journal="run.journal").start().close()
        except mtc.JournalError as error:
            print(error)
        try:
            sqlite3.connect("run.journal", timeout=0).execute("SELECT * FROM runs")
        except sqlite3.OperationalError as error:
            print(error)
    """
    with mtc.Engine(gpus=0, cpus=1, journal="run.journal"):
        Path("run.journal").read_bytes()
        second_run, reader = run_script(folder, script)[0].splitlines()
    assert "Another run is using it" in second_run and reader == "database is locked"


def test_a_forked_child_that_lives_on_does_not_hold_the_lock(folder):
    script = """
        import os, mtc

        reading, writing = os.pipe()
        with mtc.Engine(gpus=0, cpus=1, journal="odd ?#%41.journal"):
            if not os.fork():
                os.close(writing)
                os.read(reading, 1)
                os._exit(0)
        with mtc.Engine(gpus=0, cpus=1, journal="odd ?#%41.journal"):
            print(os.path.getsize("odd ?#%41.journal") > 0)
    """
    assert run_script(folder, script)[0] == "True\n"


def test_a_transaction_cut_short_by_a_kill_is_rolled_back(run, folder):
    script = """
        import os, sqlite3

        database = sqlite3.connect("run.journal")
        database.execute("PRAGMA cache_size = 1")
        database.execute("DELETE FROM records")
        database.execute("INSERT INTO pieces VALUES (0, 0, zeroblob(1000000))")
        os._exit(0)
    """
    run(lambda: negate(1))
    run_script(folder, script)
    assert Path("run.journal").stat().st_size > 500_000
    assert run(lambda: negate(1)) == (-1, 1)
    assert Path("run.journal").stat().st_size < 500_000


def test_a_forked_child_that_exits_leaves_the_journal_alone(folder):
    script = """
        import os, sys, mtc

        with mtc.Engine(gpus=0, cpus=1, journal="run.journal") as engine:
            for n in range(5):
                rows = mtc.task(bytes).map(range(1000 * n, 1000 * n + 1000))
                if not os.fork():
                    sys.exit()
                os.wait()
                rows.result()
                assert os.path.exists("run.journal-journal")
        print(engine.report().restored)
    """
    assert [run_script(folder, script)[0] for _ in range(2)] == ["0\n", "5000\n"]


def execute(statement):
    with contextlib.closing(sqlite3.connect("run.journal", isolation_level=None)) as database:
        return database.execute(statement).fetchall()


def test_it_is_one_file_without_a_write_ahead_log_and_with_a_version(run, folder):
    run(lambda: negate(1))
    assert [path.name for path in folder.iterdir()] == ["run.journal"]
    assert execute("PRAGMA journal_mode") == [("delete",)]
    assert execute("PRAGMA user_version") == [(1,)]
    execute("PRAGMA user_version = 2")
    with pytest.raises(mtc.JournalError, match=r"has format 2.*Upgrade"):
        run(lambda: negate(1))


@pytest.mark.parametrize(
    "make",
    [lambda: Path("run.journal").write_text("notes\n" * 99), lambda: execute("CREATE TABLE t (x)")],
)
def test_a_file_that_is_no_journal_is_refused_and_left_alone(run, make):
    make()
    before = Path("run.journal").read_bytes()
    with pytest.raises(mtc.JournalError, match="another file"):
        run(lambda: negate(1))
    assert Path("run.journal").read_bytes() == before


def test_a_folder_is_refused(run):
    Path("run.journal").mkdir()
    with pytest.raises(mtc.JournalError, match="Check that it is a file"):
        run(lambda: negate(1))


@pytest.mark.parametrize(("old", "new"), [(b"genuine", b"damaged"), (b'"parts"', b'"p\xffrts"')])
def test_a_damaged_record_is_computed_again(run, capfd, old, new):
    def workflow():
        return mtc.task(operator.mul)(b"genuine", 3)

    run(workflow)
    journal = Path("run.journal")
    journal.write_bytes(journal.read_bytes().replace(old, new, 1))
    assert run(workflow) == (b"genuine" * 3, 0)
    assert "is damaged" in capfd.readouterr().err
    assert run(workflow) == (b"genuine" * 3, 1)


def format_1_workflow():
    """What the committed journal holds. Built-in functions have one key in every Python."""
    first = mtc.task(operator.mul).map(range(4), [0.5, "ab", b"c", [1]])
    row = mtc.task(operator.add)(np.arange(3), first[0])
    return mtc.gather([*first, row, mtc.task(operator.concat)([first[1]], [row])])


def test_a_journal_of_format_1_is_still_restored(run):
    shutil.copy(FORMAT_1, "run.journal")
    values, restored = run(format_1_workflow)
    row = [0.0, 1.0, 2.0]
    np.testing.assert_equal(values, [0.0, "ab", b"cc", [1, 1, 1], row, ["ab", row]])
    assert restored == 6


def test_the_functions_that_stored_pickles_name_stay_where_they_are():
    class Colour(enum.Enum):
        RED = 1

    named = set()

    class Listing(pickle.Unpickler):
        def find_class(self, module, name):
            named.add(f"{module}.{name}")
            return super().find_class(module, name)

    cached, apart = functools.cache(lambda: None), pack(Colour.RED)
    for data in (apart.classes, pack((cached, random.Random(0), Colour.RED)).data):
        Listing(io.BytesIO(data)).load()
    assert b"mtc.model.packing" in apart.data
    assert b"_class" in apart.data
    assert {name.removeprefix("mtc.model.") for name in named if name.startswith("mtc.")} == {
        *("classes.skeleton", "classes._fill_skeleton", "enums._new_member", "enums._stay_bare"),
        *("cycles._already_set", "enums.member"),
        *("packing._generator", "pickler._cached", "pickler._code"),
    }


def test_the_arrays_in_a_journal_of_format_1_are_still_read():
    shutil.copy(FORMAT_1, "run.journal")
    ((number,),) = execute("SELECT id FROM records WHERE layout LIKE '%outputs%'")
    with contextlib.closing(Database(Path("run.journal"))) as database:
        ((count, values),) = decode(database.read(number)).sections
    outputs = values.value(0)
    assert (count, outputs.y.tolist(), outputs.y.dtype, outputs.count) == (1, [0.75], "f4", 1)
