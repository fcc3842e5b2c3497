add_library(mc_checks STATIC checks.c)
target_link_libraries(mc_checks PUBLIC mc_actors mc_config)

add_library(mc_connection STATIC connection.c)
target_link_libraries(mc_connection PUBLIC mc_config mc_wire)

# A plugin needs the headers alone.
add_library(meshcast_plugin INTERFACE)
add_library(meshcast::plugin ALIAS meshcast_plugin)
set_target_properties(meshcast_plugin PROPERTIES EXPORT_NAME plugin)
target_include_directories(meshcast_plugin INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)

# libmeshcast.so. Buffers and thread-local state may outlive its last user, so it is never unloaded.
add_library(meshcast_library SHARED array.c client.c embed.c)
add_library(meshcast::meshcast ALIAS meshcast_library)
set_target_properties(meshcast_library PROPERTIES
  OUTPUT_NAME meshcast EXPORT_NAME meshcast C_VISIBILITY_PRESET default
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_link_libraries(meshcast_library
  PUBLIC meshcast_plugin PRIVATE mc_checks mc_connection mc_broker)
target_link_options(meshcast_library PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:-z,nodelete)

# These hold public functions too. exports.map chooses among them.
set_source_files_properties(../../codec/dtype.c ../../codec/error.c ../../codec/slice.c
  TARGET_DIRECTORY mc_codec PROPERTIES COMPILE_OPTIONS -fvisibility=default)
