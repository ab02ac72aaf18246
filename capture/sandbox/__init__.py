"""Has the operating system keep a run of `whyidle try` apart from the user's files and from the network.

`opening.py` chooses the machine's kind of sandbox, and holds the scratch space for a whole `whyidle try`.
`run.py` starts `keeper.py` for each run, which shuts itself in, starts the program, and kills it at the end.

The kernel gives the guarantee: through `namespaces.py` and `mounts.py`, or else through `landlock.py`
around a `private_copy.py`. `watcher.py` sees each change just before it is made. `overlays.py` or
`landlock.py` then helps with one that the sandbox would otherwise fail, or names it as refused.

Three things pass from one run to the next: `caches.py`, the links of `crowds.py`, and `lessons.py`.
"""
