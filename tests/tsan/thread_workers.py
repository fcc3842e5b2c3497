"""A pytest plugin: every mesh that names no `launch` runs its workers as threads of the broker."""

import harness

mesh = harness.mesh
harness.mesh = lambda *args, **keys: mesh(*args, **{"launch": "thread"} | keys)
