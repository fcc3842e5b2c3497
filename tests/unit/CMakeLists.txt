add_library(mc_unit STATIC crew.c heap.c rig.c support.c)
target_link_libraries(mc_unit PUBLIC mc_selftest mc_core PkgConfig::MC_CMOCKA)
foreach(allocator malloc calloc reallocarray)
  target_link_options(mc_unit INTERFACE LINKER:--wrap=${allocator},--undefined=__wrap_${allocator})
endforeach()

foreach(name allocation layout mesh message piece requests selftest tensor_map workers)
  mc_test(unit_${name} SOURCES ${name}.c LIBS mc_unit)
endforeach()
mc_test(unit_simulation SOURCES simulation.c simulation_promises.c LIBS mc_unit)

add_test(NAME selftest_cpu COMMAND meshcast selftest --device cpu)
add_test(NAME selftest_shim COMMAND meshcast selftest --device cuda:0 --cases 24)
add_test(NAME selftest_gpu COMMAND meshcast selftest --device cuda:0)
set_tests_properties(selftest_cpu selftest_shim selftest_gpu PROPERTIES TIMEOUT 300)
set_tests_properties(selftest_shim PROPERTIES
  ENVIRONMENT MESHCAST_CUDA_MODULE=$<TARGET_FILE:meshcast_cuda_shim>)
set_tests_properties(selftest_gpu PROPERTIES SKIP_RETURN_CODE 77)
