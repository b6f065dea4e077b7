import os
import signal
import sys
import time
from concurrent.futures import CancelledError
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

import mtc
from mtc.model.messages import Device
from mtc.node.local import LocalNode
from mtc.node.process import WorkerSpec
from tests.scripts import eventually, start_script


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def listing():
    return sorted(str(path) for path in Path().rglob("*"))


@mtc.command(out={"text": "{name}.txt"}, stdout="text")
def echo(name, word="hello"):
    return ["printf", "%s", word]


@mtc.command(out={"result": "{name}"})
def shell(name, script, result, argument=""):
    return ["sh", "-c", script, "sh", result, argument]


@mtc.command(out={"loud": "{source.stem}.up"}, stdin="source", stdout="loud")
def upper(source):
    return ["tr", "a-z", "A-Z"]


@mtc.command(out={"joined": "joined"}, stdout="joined")
def cat(parts):
    return ["cat", *parts]


@mtc.task
def read(path):
    return path.read_text()


@pytest.mark.usefixtures("cpu_engine")
class TestCalls:
    def test_the_value_is_the_path_of_the_output(self, folder):
        assert echo("deep/er/a").result() == folder / "deep/er/a.txt"
        assert Path("deep/er/a.txt").read_text() == "hello"
        assert listing() == ["deep", "deep/er", "deep/er/a.txt"]

    def test_several_outputs_are_a_named_tuple_and_none_is_none(self):
        @mtc.command(out={"first": "{n}.a", "second": "{n}.b"})
        def pair(first, n, second):
            return ["sh", "-c", 'echo 1 > "$0.a"; echo 2 > "$0.b"', first.with_suffix("")]

        both = pair(3)
        assert [path.read_text() for path in both.result()] == ["1\n", "2\n"]
        assert read(both["second"]).result() == both.result().second.read_text()
        assert mtc.command(lambda: ["true"])().result() is None

    def test_a_folder_that_would_delete_another_output_is_refused(self):
        echo("run/deep/notes").result()
        with pytest.raises(ValueError, match=r"would delete .*notes\.txt"):
            shell("run", 'mkdir "$1"')
        for out in ({"log": "a/log", "result": "{name}"}, {"result": "{name}", "log": "a/log"}):
            with pytest.raises(ValueError, match=r"would delete .*a/log"):
                shell.options(out=out, stdout="log")("a", 'mkdir "$1"')
        Path("run/deep/notes.txt").unlink()
        assert shell("run", 'mkdir "$1"').result().is_dir()

    def test_a_call_that_writes_into_an_output_folder_waits_for_it(self):
        made = shell("run", 'sleep 0.3; mkdir "$1"; touch "$1/data"')
        mtc.gather([made, echo.options(out={"text": "run/{name}"})("notes")]).result()
        assert listing() == ["run", "run/data", "run/notes"]

    def test_a_late_claim_inside_its_own_dependents_folder_is_refused(self):
        late = echo.options(out={"text": "results/{name}"})(mtc.task(time.sleep)(0.2))
        error = shell("results", 'mkdir "$1"', argument=late).exception(20)
        assert "has yet to replace the folder" in str(error)

    def test_a_flow_may_write_into_the_folder_of_a_call_that_it_passes(self):
        note = mtc.command(lambda made: ["true"], out={"text": "{made}/note"}, stdout="text")
        assert mtc.flow(lambda: note(shell("run", 'mkdir "$1"')))().result().exists()

    def test_a_flow_and_a_late_claim_wait_for_a_folder_that_is_under_way(self):
        note = mtc.command(lambda name: ["true"], out={"text": "run/{name}"}, stdout="text")
        shell("run", 'sleep 0.3; mkdir "$1"')
        notes = mtc.gather([mtc.flow(lambda: note("a"))(), note(mtc.task(str)("b"))])
        assert [path.exists() for path in notes.result()] == [True, True]

    def test_an_iterator_may_refill_one_object(self):
        def cases(case):
            for case.number in range(3):
                yield case

        say = mtc.command(
            lambda case: ["echo", case.number], out={"o": "{case.number}"}, stdout="o"
        )
        assert read.map(say.map(cases(SimpleNamespace()))).result() == ["0\n", "1\n", "2\n"]

    def test_numpys_booleans_are_arguments_like_pythons(self):
        assert echo.map(["a"], np.array([True])).result()[0].read_text() == "True"

    def test_a_lone_output_may_be_picked_by_name(self, folder):
        assert upper(echo("a")["text"]).result().read_text() == "HELLO"
        picked = echo.map(["b", "c"])["text"]
        assert picked.result() == [folder / "b.txt", folder / "c.txt"]
        assert read.map(picked).result() == ["hello", "hello"]

    def test_map_partial_and_options(self):
        paths = echo.partial(word=7).map(range(3)).result()
        assert [(path.name, path.read_text()) for path in paths] == [
            (f"{n}.txt", "7") for n in range(3)
        ]
        renamed = echo.partial(word="x").options(out={"text": lambda name: f"{name * 2}"})
        assert renamed(21).result().read_text() == Path("42").read_text() == "x"
        assert echo.map([]).result() == []

    def test_inputs_leave_out_the_outputs(self):
        assert [(each.name, each.required) for each in shell.inputs] == [
            ("name", True),
            ("script", True),
            ("argument", False),
        ]
        assert shell.output_names == ("result",)

    def test_futures_are_dependencies_and_may_name_outputs(self):
        loud = upper.map(echo.map(["a", "b"], ["one", "two"]))
        assert read(cat(loud)).result() == "ONETWO"
        assert listing() == ["a.txt", "a.up", "b.txt", "b.up", "joined"]

    def test_an_output_may_be_named_after_a_result_that_is_not_known_yet(self):
        assert echo(mtc.task(abs)(-5)).result().name == "5.txt"

    @pytest.mark.parametrize("spell", [Path, str, os.path.abspath, "./{}".format])
    def test_a_claimed_path_is_a_dependency(self, spell):
        Path("slow").write_text("old")
        shell("slow", 'sleep 0.1; printf new > "$1"')
        assert cat([spell("slow")]).result().read_text() == "new"

    def test_a_python_task_waits_for_a_claimed_path(self):
        Path("slow").write_text("old")
        shell("slow", 'sleep 0.2; printf new > "$1"')
        assert read(Path("slow")).result() == "new"

    @pytest.mark.parametrize("kind", [mtc.task, mtc.flow])
    def test_a_path_bound_with_partial_is_waited_for(self, kind):
        Path("slow").write_text("old")
        bound = kind(lambda path, n: path.read_text() * n).partial(path=Path("slow"))
        shell("slow", 'sleep 0.2; printf new > "$1"')
        assert mtc.gather([bound(1), *bound.map([2])]).result() == ["new", "newnew"]

    def test_partial_takes_its_arguments_as_they_were(self):
        @mtc.command(out={"text": "{words[0]}-{n}"}, stdout="text")
        def say(words, n, files):
            return ["echo", *words, *files]

        words = ["old"]
        bound = say.partial(words=words, files=echo.map(["a"]))
        words[0] = "new"
        for path in bound.map(n=[1, mtc.task(abs)(-2)]).result():
            assert path.name.startswith("old") and path.read_text().startswith("old /")

    def test_rows_of_one_map_may_feed_each_other(self):
        Path("0").write_text("x")
        script = 'cat "$2" "$2" > "$1"'
        shell.map(["1", "2", "3"], script, argument=["0", "1", "2"]).result()
        assert Path("3").read_text() == "x" * 8

    def test_an_output_may_be_a_folder(self):
        Path("tree").mkdir()
        Path("tree/stale").touch()
        shell("tree", 'sleep 0.1; mkdir "$1"; printf leaf > "$1/leaf"')
        assert cat(["tree/leaf"]).result().read_text() == "leaf"
        assert listing() == ["joined", "tree", "tree/leaf"]

    def test_a_file_does_not_replace_a_folder(self):
        Path("data").mkdir()
        Path("data/precious").touch()
        with pytest.raises(mtc.CommandFailed, match="a folder has that name"):
            shell("data", 'touch "$1"').result()
        assert listing() == ["data", "data/precious"]

    def test_no_shell_reads_arguments_or_names(self):
        text = "$(touch made); `touch made` * {name} > x"
        assert echo(text, text).result().read_text() == text
        assert listing() == [f"{text}.txt"]

    def test_the_environment(self):
        script = 'printf "$GREETING ${HOME-unset} $OMP_NUM_THREADS" > "$1"'
        task = shell.options(env={"GREETING": "{hi}", "HOME": None}, cpus=2)
        assert task("a", script).result().read_text() == "{hi} unset 2"

    def test_printed_output_reaches_the_user(self, capfd):
        shell("a", 'echo said; echo warned >&2; touch "$1"').result()
        heard = ["", ""]

        def both():
            heard[:] = [old + new for old, new in zip(heard, capfd.readouterr(), strict=True)]
            return "said" in heard[0] and "warned" in heard[1]

        assert eventually(both)

    def test_a_process_left_in_the_background_does_not_hold_up_the_call(self):
        assert shell("a", 'sleep 20 & touch "$1"').result(10).exists()


@pytest.mark.usefixtures("cpu_engine")
class TestFailures:
    @pytest.mark.parametrize("options", [{}, {"stderr": "result"}])
    def test_a_failure_has_the_exit_code_and_the_end_of_stderr(self, options):
        Path("a").write_text("old")
        script = 'echo partial > "$1"; seq 3000 >&2; echo the end >&2; exit 3'
        failed = shell.options(**options)("a", script)
        error = failed.exception()
        assert type(error) is mtc.CommandFailed
        assert error.returncode == 3
        assert error.stderr.endswith("3000\nthe end\n") and len(error.stderr) <= 4000
        assert "exited with code 3" in str(error) and "the end" in str(error)
        assert cat([Path("a")]).exception().__cause__ is error
        assert (listing(), Path("a").read_text()) == (["a"], "old")

    def test_exit_0_without_the_output_fails_even_if_an_old_file_is_there(self):
        Path("a").write_text("old")
        with pytest.raises(mtc.CommandFailed, match="did not write its output 'result'"):
            shell("a", "true").result()
        assert Path("a").read_text() == "old"

    def test_a_signal_and_a_missing_program(self):
        assert shell("a", "kill -TERM $$").exception().returncode == -signal.SIGTERM
        with pytest.raises(mtc.CommandFailed, match=r"no-such-program.*could not be started"):
            mtc.command(lambda: ["no-such-program"])().result()

    @pytest.mark.parametrize("returned", ["ls -l", [], None, ["ls", None], ["ls", ["-l"]]])
    def test_the_function_must_return_a_list_of_words(self, returned):
        assert type(mtc.command(lambda: returned)().exception()) is TypeError

    def test_each_retry_starts_from_an_empty_private_path(self):
        script = 'echo try >> "$1"; echo >> count; [ $(wc -l < count) = 3 ]'
        assert shell.options(retries=2)("a", script).result().read_text() == "try\n"
        assert listing() == ["a", "count"]

    def test_a_timeout_ends_the_program_and_leaves_no_file(self):
        script = 'touch "$1"; echo $$ > pid; exec sleep 60'
        with pytest.raises(mtc.TaskTimeout):
            shell.options(timeout=0.5)("a", script).result()
        assert eventually(lambda: listing() == ["pid"])
        assert eventually(lambda: has_ended(int(Path("pid").read_text())))

    def test_a_killed_worker_costs_nothing(self):
        script = 'echo x >> "$1"; [ -e once ] || { touch once; kill -KILL $PPID; }'
        assert shell("a", script).result().read_text() == "x\n"
        assert listing() == ["a", "once"]

    def test_two_calls_cannot_claim_one_path(self):
        Path("link").symlink_to(".")
        first = echo("a")
        with pytest.raises(ValueError, match="already an output of a call of echo"):
            shell("link/./a.txt", "true")
        with pytest.raises(ValueError, match="already an output"):
            echo.map(["b", "c", "b"])
        mtc.wait([first, echo("b")])
        assert listing() == ["a.txt", "b.txt", "link"]

    def test_an_output_that_was_deleted_can_be_made_again(self):
        echo("a").result().unlink()
        assert echo("a").result().exists()

    def test_a_call_that_failed_or_was_refused_can_be_made_again(self):
        with pytest.raises(TypeError, match="pickled"):
            shell("a", (n for n in ()))
        assert shell("a", "false").exception()
        assert shell("a", 'touch "$1"').result().exists()

    def test_only_a_command_that_has_not_started_is_cancelled(self):
        running = shell("a", 'touch began; while [ ! -e go ]; do sleep 0.01; done; touch "$1"')
        waiting = shell("b", 'touch ran "$1"', argument=running)
        eventually(Path("began").exists)
        assert (running.cancel(), waiting.cancel()) == (False, True)
        Path("go").touch()
        running.result()
        with pytest.raises(CancelledError):
            waiting.result()
        assert listing() == ["a", "began", "go"]

    @pytest.mark.parametrize("name", ["", ".", "..", os.devnull, "a\0b"])
    def test_paths_that_no_output_may_take(self, name):
        with pytest.raises(ValueError, match=r"out\['result'\]"):
            shell(name, "true")

    def test_mistakes_in_a_call(self):
        with pytest.raises(TypeError, match="missing a required argument: 'script'"):
            shell("a")
        with pytest.raises(TypeError, match="'result' is an output"):
            shell("a", "true", result="b")


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"out": {"log": "{sede}.txt"}}, "Did you mean 'seed'"),
        ({"out": {"log": "{.txt"}}, "literal brace"),
        ({"out": {"log": 3}}, "a path or a function"),
        ({"out": "log.txt"}, "out must be like"),
        ({"out": {"other": "x"}}, "needs a parameter 'other'"),
        ({"stdout": "log"}, "out has no 'log'"),
        ({"gpus": 1.5}, "gpus must be"),
        ({"gpus": -1}, "gpus must be"),
        ({"cpus": 0}, "cpus must be"),
        ({"env": ["A=1"]}, "env must"),
        ({"verify": True}, "needs out="),
        ({"tolerance": 0.1}, "no tolerance"),
        ({"retry": 1}, "Did you mean 'retries'"),
    ],
)
def test_mistakes_in_a_definition(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mtc.command(lambda seed, log=None: ["true"], **options)


def test_votes_keep_flipped_files_from_their_final_paths():
    words = [f"word {n} " * 20 for n in range(30)]
    with mtc.Engine(gpus=0, cpus=2, faults=mtc.Faults(0.2, seed=1)) as engine:
        texts = read.map(echo.options(verify=True).map(range(30), words)).result()
    report = engine.report()
    assert texts == words
    assert report.injected > 0 and report.mismatches > 0
    assert (report.tasks, report.failed) == (60, 0)
    assert listing() == sorted(f"{n}.txt" for n in range(30))


def test_a_program_that_cannot_repeat_itself_publishes_nothing():
    with mtc.Engine(gpus=0, cpus=2) as engine, pytest.raises(mtc.Disagreement):
        shell.options(verify=True)("a", 'echo $$ > "$1"').result()
    assert (engine.report().failed, listing()) == (1, [])


def test_a_command_of_two_cores_runs_alone_on_two():
    script = 'mkdir held && sleep 0.05 && rmdir held && touch "$1"'
    with mtc.Engine(gpus=0, cpus=2):
        assert shell.options(cpus=2).map(list("abcd"), script).exceptions() == {}


def test_a_command_sees_no_gpu_that_the_engine_was_not_given():
    with mtc.Engine(gpus=0, cpus=1):
        seen = shell.options(gpus=0.5)("a", 'printf "[${CUDA_VISIBLE_DEVICES-all}]" > "$1"')
    assert seen.result().read_text() == "[]"


def test_shares_of_a_gpu_limit_how_many_run_on_it():
    cards = [Device(f"cuda:{n}", "gpu", "card", visible=f"GPU-{n}") for n in range(2)]
    cores = [Device(f"cpu:{n}", "cpu", "core") for n in range(3)]
    script = """
        for card in $(echo $CUDA_VISIBLE_DEVICES | tr , ' '); do mkdir $card || exit 1; done
        sleep 0.1; rmdir $(echo $CUDA_VISIBLE_DEVICES | tr , ' ')
        printf $CUDA_VISIBLE_DEVICES > "$1"
    """
    with mtc.Engine(LocalNode(workers=[WorkerSpec(device) for device in cards + cores])):
        shared = read.map(shell.options(gpus=0.6).map(list("abcdef"), script)).result()
        whole = shell.options(gpus=2)("both", script).result().read_text()
    assert (set(shared), sorted(whole.split(","))) == ({"GPU-0", "GPU-1"}, ["GPU-0", "GPU-1"])


@pytest.mark.gpu
def test_four_commands_share_a_card():
    script = """touch "in-$2"
        for i in $(seq 1000); do [ $(ls in-* | wc -l) = 4 ] && break; sleep 0.02; done
        echo "$CUDA_VISIBLE_DEVICES" $(ls in-* | wc -l) > "$1"
    """
    with mtc.Engine(gpus=1, cpus=6) as engine:
        paths = shell.options(gpus=0.25).map(list("abcd"), script, argument=range(4)).result()
        (card,) = (device.visible for device in engine.devices if device.kind == "gpu")
    assert [path.read_text().split() for path in paths] == [[card, "4"]] * 4


def test_commands_run_inline():
    with mtc.Engine(gpus=0, cpus=1, inline=True):
        assert upper(echo("a")).result().read_text() == "HELLO"
    assert listing() == ["a.txt", "a.up"]


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_leaves_no_private_file(folder, ending):
    script = f"""
        import mtc, signal
        signal.signal(signal.SIGINT, signal.default_int_handler)

        @mtc.command(out={{"log": "out/{{n}}"}}, stdout="log")
        def slow(n):
            return [{sys.executable!r}, "-c", "import time; print(1, flush=True); time.sleep(60)"]

        with mtc.Engine(gpus=0, cpus=1):
            slow.map(range(3))
    """
    process = start_script(folder, script)
    eventually(lambda: list(folder.glob("out/.mtc-*/*/0")))
    process.send_signal(ending)
    process.communicate(timeout=30)
    assert listing() == ["out", "script.py"]
