import signal
import time

from tests.scripts import start_script


def errors_after_ctrl_c(folder, script):
    """Interrupts a script once it has printed a line. It must then end by itself."""
    with start_script(folder, script) as process:
        try:
            process.stdout.readline()
            time.sleep(0.5)  # Parsl's own wait can miss a signal that comes just as it begins.
            process.send_signal(signal.SIGINT)
            return process.communicate(timeout=30)[1]
        finally:
            process.kill()
