cmake_minimum_required(VERSION 3.22)
project(c_client C)

if(NOT TARGET meshcast::meshcast)
  find_package(meshcast 0.1 REQUIRED)
endif()

add_executable(c_client client.c)
target_link_libraries(c_client PRIVATE meshcast::meshcast)
