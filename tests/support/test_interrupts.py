import signal
import threading

import pytest

from vggd_ns.support.interrupts import exit_on_interrupt


def as_numba_raises_it():
    raise SystemError("CPUDispatcher returned a result with an exception set") from KeyboardInterrupt()


def inside_a_finaliser():
    class Interrupted:
        def __del__(self):
            raise KeyboardInterrupt

    Interrupted()
    for _ in range(3000):
        threading.Event().wait(0.01)


@pytest.mark.parametrize("work", [as_numba_raises_it, inside_a_finaliser])
def test_an_interrupt_ends_with_130(work):
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(SystemExit) as stop, exit_on_interrupt():
            work()
    finally:
        signal.signal(signal.SIGINT, earlier)
    assert stop.value.code == 130


def test_other_errors_keep_their_traceback():
    with pytest.raises(SystemError), exit_on_interrupt():
        raise SystemError
