# msgpack-c 6, with a newer gcc and CMake.
# Debian: trixie
clone
build_and_test build gcc g++
pkg-config --modversion msgpack-c | grep '^6\.'
grep '^MC_MSGPACK_VERSION:INTERNAL=6\.' build/CMakeCache.txt
