add_library(mc_any STATIC any.c)
target_link_libraries(mc_any PUBLIC mc_codec)

add_library(mc_actors STATIC
  call.c desk.c device.c finisher.c heading.c item.c op.c plugin.c plugin_call.c
  run.c store.c uplink.c worker.c worker_actor.c
  tensor/arithmetic.c tensor/casts.c tensor/collectives.c tensor/convert.c tensor/delayed.c
  tensor/dry.c tensor/explain.c tensor/many.c
  tensor/files.c tensor/groups.c tensor/layout.c tensor/memory.c tensor/names.c tensor/paths.c
  tensor/reduce.c tensor/resident.c tensor/table.c tensor/team.c)
target_link_libraries(mc_actors
  PUBLIC mc_any mc_cpu mc_cuda_plan mc_files mc_wire PkgConfig::MC_JANSSON Threads::Threads ${CMAKE_DL_LIBS})

add_library(mc_selftest STATIC
  selftest/arguments.c selftest/compare.c selftest/guard.c selftest/sample.c selftest/selftest.c)
target_link_libraries(mc_selftest PUBLIC mc_actors)
