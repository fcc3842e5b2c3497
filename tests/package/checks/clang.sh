# clang, with msgpack-c 4.
# Debian: bookworm
install_packages clang
clone
build_and_test build clang clang++
pkg-config --modversion msgpack | grep '^4\.'
