import _thread
import threading
import time

import pytest

import mtc

WAITS = {
    "a future": lambda engine: mtc.task(time.sleep)(600).result(),
    "an executor's future": lambda engine: engine.executor().submit(time.sleep, 600).result(),
}


@pytest.mark.parametrize("wait", WAITS.values(), ids=WAITS)
def test_a_signal_that_does_not_wake_the_main_thread_still_ends_its_wait(wait):
    with pytest.raises(KeyboardInterrupt), mtc.Engine(gpus=0, cpus=1) as engine:
        threading.Timer(0.5, _thread.interrupt_main).start()
        wait(engine)
