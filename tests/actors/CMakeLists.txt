add_subdirectory(cpu)

foreach(name error_detail layout selftest)
  mc_test(actors_${name} SOURCES ${name}.c LIBS mc_unit)
endforeach()

# This list of ops, which has one more, is linked in place of the library's own.
mc_list_tensor_ops(tensor_ops.c ${MC_TENSOR_OP_FILES} ${CMAKE_CURRENT_SOURCE_DIR}/halves_op.c)
mc_test(actors_several_results SOURCES several_results.c halves_op.c tensor_ops.c LIBS mc_unit)

add_library(probe MODULE probe_plugin.c)

add_test(NAME selftest_cpu COMMAND meshcast selftest --device cpu)
add_test(NAME selftest_shim COMMAND meshcast selftest --device cuda:0 --cases 24)
add_test(NAME selftest_gpu COMMAND meshcast selftest --device cuda:0)
set_tests_properties(selftest_cpu selftest_shim selftest_gpu PROPERTIES TIMEOUT 300)
set_tests_properties(selftest_shim PROPERTIES
  ENVIRONMENT MESHCAST_CUDA_MODULE=$<TARGET_FILE:meshcast_cuda_shim>)
set_tests_properties(selftest_gpu PROPERTIES SKIP_RETURN_CODE 77)
