# Has the build write `output`, the list of the tensor ops in the other arguments' files.
function(mc_list_tensor_ops output)
  set(script ${PROJECT_SOURCE_DIR}/cmake/list_tensor_ops.cmake)
  add_custom_command(OUTPUT ${output}
    COMMAND ${CMAKE_COMMAND} -DOUTPUT=${output} "-DSOURCES=${ARGN}" -P ${script}
    DEPENDS ${script} ${ARGN} VERBATIM)
endfunction()

mc_sources(ops tensor/ops/*.c tensor/ops/*/*.c)
mc_list_tensor_ops(tensor_ops.c ${ops})
set(MC_TENSOR_OP_FILES ${ops} PARENT_SCOPE)

mc_sources(sources
  *.c builtin/*.c plugin/*.c runtime/*.c tensor/*.c tensor/collective/*.c
  tensor/expression/*.c worker/*.c)
add_library(mc_actors STATIC ${sources} ${ops} tensor_ops.c)
set_source_files_properties(tensor/collective/reduce.c PROPERTIES COMPILE_OPTIONS -O3)
target_link_libraries(mc_actors PUBLIC mc_cpu mc_cuda_plan mc_files mc_public_value mc_transport
  mc_compression PkgConfig::MC_JANSSON Threads::Threads ${CMAKE_DL_LIBS})

mc_sources(sources selftest/*.c)
add_library(mc_selftest STATIC ${sources})
target_link_libraries(mc_selftest PUBLIC mc_actors)
