add_library(mc_bench_peers STATIC peers.c)
target_link_libraries(mc_bench_peers PUBLIC mc_codec PkgConfig::ZMQ Threads::Threads)

foreach(name broker pipeline)
  add_executable(bench_${name} ${name}.c)
  target_link_libraries(bench_${name} PRIVATE mc_bench_peers)
endforeach()
