# A project that fetches meshcast, and has its own settings, libzmq and commonly named targets.
cmake_minimum_required(VERSION 3.22)
project(parent VERSION 7 LANGUAGES C)
include(CTest)
include(FetchContent)
include(GNUInstallDirs)

set(CMAKE_C_STANDARD 99)
set(CMAKE_C_EXTENSIONS OFF)
set(BUILD_SHARED_LIBS ON)
find_package(PkgConfig REQUIRED)
pkg_check_modules(ZMQ REQUIRED IMPORTED_TARGET libzmq)
foreach(name bench cli codec docs format lint man tests uninstall)
  add_custom_target(${name})
endforeach()

get_cmake_property(settings CACHE_VARIABLES)
list(FILTER settings INCLUDE REGEX "^(BUILD_|CMAKE_(BUILD_TYPE|C_|EXPORT|INSTALL|PROJECT)|ZMQ_)")
list(APPEND settings CMAKE_C_STANDARD CMAKE_C_VISIBILITY_PRESET CMAKE_RUNTIME_OUTPUT_DIRECTORY)
foreach(name ${settings})
  set(before_${name} "${${name}}")
endforeach()

FetchContent_Declare(meshcast GIT_REPOSITORY ${URL} GIT_TAG ${COMMIT})
FetchContent_MakeAvailable(meshcast)

foreach(name ${settings})
  if(NOT "${${name}}" STREQUAL "${before_${name}}")
    message(SEND_ERROR "meshcast changed ${name} from '${before_${name}}' to '${${name}}'")
  endif()
endforeach()

# meshcast's flags must not reach the programs that link it.
file(WRITE ${PROJECT_BINARY_DIR}/own.c [[
#if defined __OPTIMIZE__ || defined _GNU_SOURCE || __STDC_VERSION__ != 199901L
#error "compiled with meshcast's flags"
#endif
#include <meshcast/client.h>
int main(void) { return 0; }
]])
add_executable(own ${PROJECT_BINARY_DIR}/own.c)
target_link_libraries(own PRIVATE meshcast::meshcast PkgConfig::ZMQ)

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS ON)
foreach(example c-client embed plugins/gain)
  add_subdirectory(${meshcast_SOURCE_DIR}/examples/${example} ${example})
endforeach()
add_test(NAME embed COMMAND embed)
add_test(NAME client WORKING_DIRECTORY ${meshcast_SOURCE_DIR} COMMAND examples/with-mesh.sh
         $<TARGET_FILE:meshcast::program> config/cpu4.yaml $<TARGET_FILE:c_client>)
