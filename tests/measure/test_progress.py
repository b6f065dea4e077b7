import io
import sys

import pytest

from mtc.model.records import Settlement
from tests.measure.scripted import EPOCH, Script, order


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def terminal(monkeypatch):
    """Called from the test itself, since pytest replaces the streams after fixtures have run."""

    def attach():
        screen = Terminal()
        monkeypatch.setenv("TERM", "xterm")
        monkeypatch.setattr(sys, "stderr", screen)
        monkeypatch.setattr(sys, "stdout", screen)
        return screen

    return attach


def steady_run(seconds, progress):
    """100 calls finish each second."""
    run = Script(progress=progress)
    share = run.submit("price", 100 * seconds, at=0, piece=100)
    run.tick(0)
    for second in range(seconds):
        run.bundle([share], second, second + 1, {"cpu:0": order([share], second, kernel=1)})
        run.tick(second + 1)
    run.recorder.close()


@pytest.mark.parametrize(("seconds", "progress"), [(20, None), (100, False)])
def test_a_log_stays_clean(seconds, progress, capsys):
    steady_run(seconds, progress)
    assert capsys.readouterr() == ("", "")


def test_a_batch_log_gets_rare_plain_lines(capsys):
    steady_run(3600, progress=None)
    output, log = capsys.readouterr()
    lines = log.splitlines()
    assert output == ""
    assert lines[0] == "mtc: 30 s: price 3,000/360,000, 100/s, 59 min 30 s left"
    assert lines[-1] == "mtc: 3600 s: price 360,000/360,000, 100/s"
    assert len(lines) < 20


def test_a_task_that_queued_behind_another_has_its_own_rate(capsys):
    run = Script(progress=True)
    share = run.submit("late", 1000, at=0, piece=100)
    for second in range(11):
        if second > 8:
            timings = {"cpu:0": order([share], second - 1, kernel=1)}
            run.bundle([share], second - 1, second, timings)
        run.tick(second)
    run.recorder.close()
    assert "mtc: 10 s: late 200/1,000, 100/s, 8 s left" in capsys.readouterr().err


def test_progress_that_was_asked_for_shows_from_the_start(capsys):
    steady_run(1, progress=True)
    assert capsys.readouterr().err.splitlines() == [
        "mtc: 0 s: price 0/100",
        "mtc: 1 s: price 100/100, 100/s",
    ]


def test_cancelled_calls_do_not_pass_for_finished_ones(capsys):
    run = Script(progress=True)
    share = run.submit("price", 40, at=0)
    run.tick(0)
    run.record(Settlement(share.label, "cancelled", 40, EPOCH + 1))
    run.tick(1)
    run.recorder.close()
    assert "price 40/40, 40 cancelled" in capsys.readouterr().err


def test_a_terminal_gets_bars_only_after_a_while_and_is_left_clean(terminal):
    screen = terminal()
    steady_run(1, progress=None)
    assert screen.getvalue() == ""
    steady_run(5, progress=None)
    assert "100/500" not in screen.getvalue()
    assert "300/500" in screen.getvalue()
    assert "2 s left" in screen.getvalue()
    assert screen.getvalue().endswith("\x1b[J")
    assert sys.stdout is sys.stderr is screen


def test_the_scripts_own_output_passes_the_bars_unchanged(terminal):
    screen = terminal()
    run = Script(progress=True)
    run.submit("[bold]name\x07", 10, at=0)
    run.tick(0)
    print("[/not markup] " + "x" * 300, end="", flush=True)
    assert screen.getvalue().endswith("\x1b[J[/not markup] " + "x" * 300)
    assert "[bold]name\\x07" in screen.getvalue()
    run.recorder.close()


def test_a_closed_stderr_ends_only_the_display(monkeypatch):
    monkeypatch.setattr(sys, "stderr", io.StringIO())
    run = Script(progress=True)
    run.round_trip("f", at=0)
    sys.stderr.close()
    run.tick(0.1)
    run.recorder.close()
    assert run.report().tasks == 1
