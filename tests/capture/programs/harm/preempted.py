"""A scheduler's SIGTERM arrives while the main thread is long in whyidle's code, or else at step 300.

The handler raises. With the argument `exit` it calls sys.exit().
"""

import os
import signal
import sys
import threading
import time

from loop import step


class Preempted(Exception):
    pass


def handler(*_):
    if "exit" in sys.argv:
        sys.exit(99)
    raise Preempted


def is_saving():
    frame = sys._current_frames()[threading.main_thread().ident]
    while frame and not ("whyidle" in frame.f_code.co_filename and "sav" in frame.f_code.co_name):
        frame = frame.f_back
    return frame is not None


def scheduler():
    while turn < 300 and not is_saving():
        time.sleep(0.005)
    os.kill(os.getpid(), signal.SIGTERM)


turn = 0
signal.signal(signal.SIGTERM, handler)
threading.Thread(target=scheduler, daemon=True).start()
try:
    for turn in range(500):  # noqa: B007 - the scheduler's thread reads it
        step(0.005)
    print("the signal was lost")
except Preempted:
    print("checkpoint saved")
    sys.exit(99)
