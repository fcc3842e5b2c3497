add_library(mc_checks STATIC checks.c)
target_link_libraries(mc_checks PUBLIC mc_actors mc_config)

# A plugin needs the headers alone.
add_library(meshcast_plugin INTERFACE)
add_library(meshcast::plugin ALIAS meshcast_plugin)
target_include_directories(meshcast_plugin INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
