# A toolchain file for 64-bit Arm, with Debian's cross compilers and its :arm64 libraries.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_C_COMPILER aarch64-linux-gnu-gcc)
set(CMAKE_CXX_COMPILER aarch64-linux-gnu-g++)
set(ENV{PKG_CONFIG_LIBDIR} /usr/lib/aarch64-linux-gnu/pkgconfig:/usr/share/pkgconfig)
set(CPACK_DEBIAN_PACKAGE_ARCHITECTURE arm64)
set(MESHCAST_PYTHON OFF CACHE BOOL "Headers found here would be for the host")
set(MESHCAST_CUDA OFF CACHE BOOL "A toolkit found here would be for the host")

# It runs the tests, and the program for its man page.
find_program(MESHCAST_QEMU qemu-aarch64)
if(MESHCAST_QEMU)
  set(CMAKE_CROSSCOMPILING_EMULATOR ${MESHCAST_QEMU})
endif()
