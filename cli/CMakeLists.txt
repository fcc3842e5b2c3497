add_subdirectory(bench)
add_subdirectory(quantize)

mc_sources(sources *.c up/*.c call/*.c output/*.c status/*.c stream/*.c)
add_executable(meshcast ${sources})
target_link_libraries(meshcast PRIVATE mc_bench mc_quantize mc_config_checks mc_connection mc_selftest
  mc_broker mc_files mc_png mc_yaml PkgConfig::MC_JANSSON PkgConfig::MC_SYSTEMD)

# Small buffers pass between threads by the hundred thousand, and glibc's malloc takes a lock for
# each. The sanitizers bring their own, and libmeshcast leaves the choice to its program.
pkg_check_modules(MC_TCMALLOC IMPORTED_TARGET libtcmalloc_minimal)
if(MC_TCMALLOC_FOUND AND NOT MESHCAST_SANITIZE)
  target_link_libraries(meshcast PRIVATE PkgConfig::MC_TCMALLOC)
endif()
