import subprocess
import sys
import threading
import time

from runner.common.cancel import CloseOnce


def test_a_second_caller_waits_for_the_first():
    began, finished = threading.Event(), []
    close = CloseOnce(lambda: (began.set(), time.sleep(0.2), finished.append(True)))
    threading.Thread(target=close).start()
    began.wait()
    close()
    assert finished == [True]


def test_exit_waits_for_a_daemon_thread_that_is_closing():
    source = """
import threading, time
from runner.common.cancel import CloseOnce
began = threading.Event()
close = CloseOnce(lambda: (began.set(), time.sleep(0.2), print("closed")))
threading.Thread(target=close, daemon=True).start()
began.wait()
"""
    assert subprocess.check_output([sys.executable, "-c", source], text=True) == "closed\n"
