import os

import parsl
import pytest
from parsl.app.errors import AppTimeout, BashExitFailure
from parsl.dataflow.errors import DependencyError
from parsl.executors.errors import InvalidResourceSpecification

import mtc
from tests.adapters.interrupting import errors_after_ctrl_c
from tests.benchmarks.peers import parsl_kernel


@pytest.fixture
def kernel(cpu_engine):
    with parsl_kernel(mtc.ParslExecutor(cpu_engine)) as kernel:
        yield kernel


def test_python_apps_and_join_apps(kernel):
    @parsl.python_app
    def add(func, resource_specification=1):
        return func + resource_specification

    @parsl.join_app
    def fibonacci(n):
        return add(0) if n < 2 else add(fibonacci(n - 1), fibonacci(n - 2))

    assert add(func=add(1), resource_specification=add(2)).result() == 5
    assert fibonacci(8).result() == 34
    assert parsl.python_app(lambda: os.getpid())().result() != os.getpid()


def test_bash_apps_pass_files_along(kernel, tmp_path):
    @parsl.bash_app
    def write(text, outputs=()):
        return f"echo {text} > {outputs[0]}"

    @parsl.bash_app
    def shout(inputs=(), stdout=None):
        return f"tr a-z A-Z < {inputs[0]}"

    written = write("hello", outputs=[parsl.File(tmp_path / "quiet")])
    assert shout(inputs=written.outputs, stdout=str(tmp_path / "loud")).result() == 0
    assert (tmp_path / "loud").read_text() == "HELLO\n"
    with pytest.raises(BashExitFailure) as caught:
        parsl.bash_app(lambda: "exit 7")().result()
    assert caught.value.exitcode == 7


def test_walltime(kernel):
    @parsl.python_app
    def spin(walltime=0.1):
        while True:
            pass

    assert isinstance(spin().exception(30), AppTimeout)


def test_a_resource_specification_is_refused(kernel):
    app = parsl.python_app(lambda parsl_resource_specification: 1)
    with pytest.raises(InvalidResourceSpecification, match="cores"):
        app(parsl_resource_specification={"cores": 2}).result()


def test_its_own_engine_ends_with_parsl_and_failures_stay_with_their_apps():
    divide = parsl.python_app(lambda x: 1 / x)
    executor = mtc.ParslExecutor(cpus=1, gpus=0, label="ours")
    with parsl_kernel(executor):
        failed = divide(0)
        assert isinstance(divide(failed).exception(), DependencyError)
        assert isinstance(failed.exception(), ZeroDivisionError)
        assert isinstance(parsl.python_app(lambda: os._exit(1))().exception(), mtc.DeviceFault)
        assert divide(4).result() == 0.25
    assert "closed" in repr(executor)
    assert list(executor.engine.report().devices) == ["cpu:0"]


def test_a_given_engine_outlives_parsl(cpu_engine):
    with parsl_kernel(mtc.ParslExecutor(cpu_engine)):
        assert parsl.python_app(lambda: 1)().result() == 1
    assert mtc.task(abs)(-2).result() == 2


def test_bad_arguments(cpu_engine):
    with pytest.raises(TypeError, match="Give cpus to the engine"):
        mtc.ParslExecutor(cpu_engine, cpus=2)
    with pytest.raises(TypeError, match="site="):
        mtc.ParslExecutor("polaris")
    with pytest.raises(TypeError, match="max_workers"):
        mtc.ParslExecutor(max_workers=2)


def test_an_interruption_does_not_wait_for_the_apps(tmp_path):
    script = """
        import time
        import parsl
        import mtc

        config = parsl.Config([mtc.ParslExecutor(cpus=1, gpus=0)], usage_tracking=0)
        with parsl.load(config):
            futures = [parsl.python_app(lambda: time.sleep(600))() for _ in range(3)]
            print("submitted", flush=True)
            futures[0].result()
        """
    assert "KeyboardInterrupt" in errors_after_ctrl_c(tmp_path, script)
