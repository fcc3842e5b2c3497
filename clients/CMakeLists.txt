# The client needs neither the broker nor the actors.
add_library(mc_connection STATIC c/connection.c c/silence.c)
target_link_libraries(mc_connection PUBLIC mc_transport)

add_library(mc_client OBJECT c/array.c c/client.c)
set_target_properties(mc_client PROPERTIES C_VISIBILITY_PRESET default)
target_link_libraries(mc_client PUBLIC mc_connection mc_public_value)

add_library(mc_config_checks STATIC embed/config_checks.c)
target_link_libraries(mc_config_checks PUBLIC mc_actors mc_config)

# A plugin needs the headers alone.
add_library(meshcast_plugin INTERFACE)
add_library(meshcast::plugin ALIAS meshcast_plugin)
set_target_properties(meshcast_plugin PROPERTIES EXPORT_NAME plugin)
target_include_directories(meshcast_plugin INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)

# libmeshcast.so. Buffers and thread-local state may outlive its last user, so it is never unloaded.
add_library(meshcast_library SHARED embed/embed.c)
add_library(meshcast::meshcast ALIAS meshcast_library)
set_target_properties(meshcast_library PROPERTIES
  OUTPUT_NAME meshcast EXPORT_NAME meshcast C_VISIBILITY_PRESET default
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_link_libraries(meshcast_library
  PUBLIC meshcast_plugin PRIVATE mc_broker mc_client mc_config_checks)
target_link_options(meshcast_library PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:-z,nodelete)

# These hold public functions too. exports.map chooses among them.
set_source_files_properties(../codec/base/error.c ../codec/base/log.c ../codec/mesh/slice.c
  ../codec/tensor/dtype.c
  TARGET_DIRECTORY mc_codec PROPERTIES COMPILE_OPTIONS -fvisibility=default)

if(MESHCAST_PYTHON)
  add_subdirectory(python/runtime)
endif()
