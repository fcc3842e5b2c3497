cmake_minimum_required(VERSION 3.22)
project(embed C)

if(NOT TARGET meshcast::meshcast)
  find_package(meshcast 0.1 REQUIRED)
endif()
find_package(PkgConfig REQUIRED)
pkg_check_modules(CZMQ REQUIRED IMPORTED_TARGET libczmq)

add_executable(embed embed.c)
target_link_libraries(embed PRIVATE meshcast::meshcast PkgConfig::CZMQ)
