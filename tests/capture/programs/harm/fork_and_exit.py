"""A forked child ends with sys.exit(), while the parent is profiled and afterwards."""

import os
import sys
import time

from loop import is_profiled, step


def fork():
    child = os.fork()
    if child == 0:
        sys.exit(3)
    for _ in range(100):
        time.sleep(0.1)
        done, status = os.waitpid(child, os.WNOHANG)
        if done:
            return os.waitstatus_to_exitcode(status)
    os.kill(child, 9)
    os.waitpid(child, 0)
    return "hung"


during = None
for turn in range(300):
    step()
    if during is None and (is_profiled() or turn == 290):
        during = fork()
print(during, fork())
