cmake_minimum_required(VERSION 3.22)
project(gain C)

if(NOT TARGET meshcast::plugin)
  find_package(meshcast 0.1 REQUIRED)
endif()

add_library(gain MODULE gain.c)
target_link_libraries(gain PRIVATE meshcast::plugin)
