add_library(mc_bench_peers STATIC peers.c)
target_link_libraries(mc_bench_peers PUBLIC mc_codec PkgConfig::ZMQ)

add_executable(bench_broker broker.c)
target_link_libraries(bench_broker PRIVATE mc_bench_peers)
