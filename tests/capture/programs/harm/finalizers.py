"""Has one thread, and objects that may only be closed on it."""

import threading

from loop import step

elsewhere = []


class Connection:
    def __init__(self):
        self.cycle = self

    def __del__(self):
        if threading.get_ident() != threading.main_thread().ident:
            elsewhere.append(1)


for _ in range(600):
    Connection()
    step(0.005)
print("closed on another thread:", bool(elsewhere))
