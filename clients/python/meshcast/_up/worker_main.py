"""The program of a worker that `meshcast.up` starts. Its argument is shipping.py's descriptor."""

import linecache
import mmap
import os
import pickle
import sys


def main() -> None:
    descriptor = int(sys.argv.pop())
    # All workers share the descriptor's position, and a mapping has its own.
    with mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ) as file:
        os.close(descriptor)
        sys.path[:], folder = pickle.load(file)
        os.chdir(folder)
        import meshcast  # from where the owner has it

        actors = pickle.load(file)
        for name, lines in pickle.load(file).items():
            linecache.cache[name] = 0, None, lines, name  # with no time, it never goes stale
    meshcast.serve(*actors)


if __name__ == "__main__":
    main()
