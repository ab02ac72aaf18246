"""Reads data for over a minute, and only then joins its cluster. JAX must not have been started by then."""

import socket
import time

import jax

for _ in range(6500):
    time.sleep(0.01)
with socket.socket() as free:
    free.bind(("127.0.0.1", 0))
    address = f"127.0.0.1:{free.getsockname()[1]}"
jax.distributed.initialize(address, 1, 0, coordinator_bind_address=address)
print("joined")
