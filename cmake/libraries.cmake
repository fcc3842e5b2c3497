# The libraries that a build needs. All that are missing are named at once, with their packages.
set(missing "")
set(missing_packages "")

macro(mc_require found what package)
  if(NOT ${found})
    string(APPEND missing "\n  ${what}, in the package ${package}")
    string(APPEND missing_packages " ${package}")
  endif()
endmacro()

# Makes the target PkgConfig::MC_<name> from the first of the modules that pkg-config has.
macro(mc_library name package module)
  if(PKG_CONFIG_FOUND)
    pkg_search_module(MC_${name} QUIET IMPORTED_TARGET ${module} ${ARGN})
  endif()
  mc_require(MC_${name}_FOUND ${module} ${package})
endmacro()

find_package(Threads REQUIRED)
find_package(PkgConfig)
mc_require(PKG_CONFIG_FOUND "pkg-config, which finds the others" pkg-config)
mc_library(LIBZMQ libzmq3-dev libzmq)
mc_library(ZMQ libczmq-dev libczmq)
mc_library(MSGPACK libmsgpack-dev msgpack-c msgpack)
mc_library(YAML libyaml-dev yaml-0.1)
mc_library(JANSSON libjansson-dev jansson)
mc_library(HTTPD libmicrohttpd-dev libmicrohttpd)
mc_library(ZLIB zlib1g-dev zlib)
mc_library(PNG libpng-dev libpng)
mc_library(SQLITE libsqlite3-dev sqlite3)
mc_library(SYSTEMD libsystemd-dev libsystemd)
mc_library(LZ4 liblz4-dev liblz4)
mc_library(CBOR libcbor-dev libcbor)
mc_library(KISSFFT libkissfft-dev kissfft-float)
find_path(MC_UTHASH_DIR uthash.h)
mc_require(MC_UTHASH_DIR uthash.h uthash-dev)
if(SKBUILD) # pip is building the Python package, which would be of little use without `serve`
  find_package(Python 3.10 COMPONENTS Interpreter Development.Module)
  mc_require(Python_FOUND Python.h python3-dev)
endif()

if(missing)
  message(FATAL_ERROR "meshcast cannot be built without:${missing}\n"
                      "On Debian or Ubuntu:\n  apt install${missing_packages}")
endif()

target_link_libraries(PkgConfig::MC_ZMQ INTERFACE PkgConfig::MC_LIBZMQ)
# msgpack-c 6.0.1, as in Debian 13, gives "-Iinclude", and CMake refuses a relative path.
get_target_property(folders PkgConfig::MC_MSGPACK INTERFACE_INCLUDE_DIRECTORIES)
list(FILTER folders INCLUDE REGEX "^/")
set_target_properties(PkgConfig::MC_MSGPACK PROPERTIES INTERFACE_INCLUDE_DIRECTORIES "${folders}")
