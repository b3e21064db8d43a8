import gc
import signal
import sys
import time

import pytest

import latentia as lt


def test_a_ctrl_c_that_lands_in_the_garbage_collector_still_stops_a_run():
    def interrupted(*_):
        gc.callbacks.remove(interrupted)
        raise KeyboardInterrupt

    class Slow(lt.Gibbs):
        def sample(self, *_):
            gc.callbacks.append(interrupted)
            gc.collect(0)
            for _ in range(2000):
                time.sleep(0.01)

    hook, handler = sys.unraisablehook, signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            Slow().run(None, 0, lt.Gaussian())
    finally:
        signal.signal(signal.SIGINT, handler)
    assert sys.unraisablehook is hook
