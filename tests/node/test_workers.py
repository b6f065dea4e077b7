import os
import random
import signal
import threading

import pytest
from numpy.testing import assert_array_equal

import mtc
from mtc.model.messages import Device
from mtc.node.local import LocalNode
from mtc.node.process import WorkerSpec
from tests.kernels import mix_kernel, mixed, stencil, words
from tests.scripts import run_script


def test_a_worker_that_cannot_start_fails_the_calls_with_its_own_message():
    node = LocalNode(workers=[WorkerSpec(Device("cpu:0", "cpu", "test"), "no_such_backend:Open")])
    with pytest.warns(RuntimeWarning, match="can't start"), mtc.Engine(node):
        for _ in range(2):
            with pytest.raises(mtc.SiteError, match="No module named 'no_such_backend'"):
                mtc.task(abs)(1).result()


def test_killing_workers_at_any_moment_changes_no_result():
    node, rng, start = LocalNode(cpus=3, gpus=0), random.Random(0), list(words((8, 50)))
    mix, python_mix = mix_kernel(), mtc.task(mixed)

    def step(a, b, salt):
        return python_mix(a, b, salt) if salt % 50 == 0 else mix(a, b, salt, 50)

    def kill_some():
        while not done.wait(rng.uniform(0.05, 0.4)):
            if ready := [worker for worker in list(node.workers.values()) if worker.ready]:
                os.kill(rng.choice(ready).pid, signal.SIGKILL)

    done, expected = threading.Event(), stencil(mixed, start, 400)
    killer = threading.Thread(target=kill_some)
    with mtc.Engine(node) as engine:
        killer.start()
        try:
            while engine.report().restarts < 8:
                assert_array_equal(mtc.gather(stencil(step, start, 400)).result(), expected)
        finally:
            done.set()
            killer.join()


@pytest.mark.parametrize(("hard", "code"), [(4096, 0), (48, 1)])
def test_too_few_descriptors_for_the_workers_never_abort_the_script(tmp_path, hard, code):
    script = f"""
        import resource, time, mtc
        resource.setrlimit(resource.RLIMIT_NOFILE, (32, {hard}))
        with mtc.Engine(gpus=0, cpus=8):
            print(len(mtc.task(time.sleep).map([0.1] * 8).result()))
    """
    output, errors = run_script(tmp_path, script, code)
    assert "ulimit -n" in errors if code else output == "8\n"
