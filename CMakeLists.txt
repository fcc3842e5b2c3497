cmake_minimum_required(VERSION 3.22)
file(STRINGS include/meshcast/version.h version REGEX "define MC_VERSION")
string(REGEX MATCH "[0-9.]+" version ${version})
project(meshcast VERSION ${version} LANGUAGES C
        DESCRIPTION "A mesh of GPU workers behind one ZeroMQ endpoint")
include(GNUInstallDirs)

option(MESHCAST_CUDA "Build the CUDA module if the toolkit is installed" ON)
option(MESHCAST_PYTHON "Build the runtime of Python actors if Python's headers are installed" ON)
option(MESHCAST_TESTS "Build the tests and benchmarks" OFF)
option(MESHCAST_WERROR "Treat warnings as errors" OFF)
set(MESHCAST_SANITIZE "" CACHE STRING "Sanitizers, such as address,undefined")

if(PROJECT_IS_TOP_LEVEL)
  if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
  endif()
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
else()
  # The build type is the parent's to choose. Having none is no wish for slow kernels.
  add_compile_options($<$<CONFIG:>:-O2>)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS ON)
set(CMAKE_C_FLAGS_RELEASE "-O2") # assertions stay on
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

include(cmake/libraries.cmake)

include_directories(${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
add_compile_definitions(_GNU_SOURCE)

# Float8 results are defined to the bit, so the compiler may not fuse a multiply with an add.
set(host_flags -Wall -Wextra -Wshadow -Wno-missing-field-initializers -ffp-contract=off)
if(MESHCAST_WERROR)
  list(APPEND host_flags -Werror)
endif()
if(MESHCAST_SANITIZE)
  list(APPEND host_flags -g -fsanitize=${MESHCAST_SANITIZE} -fno-sanitize-recover=all)
  add_link_options(-fsanitize=${MESHCAST_SANITIZE})
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:${host_flags}>"
                    "$<$<COMPILE_LANGUAGE:C>:-Wstrict-prototypes;-Wmissing-prototypes>")

# Gives `variable` the files that match the patterns, so that a new file needs no line here.
macro(mc_sources variable)
  file(GLOB ${variable} CONFIGURE_DEPENDS ${ARGN})
endmacro()

foreach(part codec transport backend actors/cpu actors broker cuda clients cli)
  add_subdirectory(${part})
endforeach()
include(cmake/install.cmake)
if(TARGET meshcast_python)
  include(cmake/wheel/install.cmake)
endif()
if(PROJECT_IS_TOP_LEVEL AND NOT SKBUILD)
  include(cmake/package.cmake)
endif()

if(MESHCAST_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
