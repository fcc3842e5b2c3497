add_library(mc_cpu STATIC backend.c blas.c elementwise.c linear.c pool.c portable.c quantize.c
                          tiles.c)
target_link_libraries(mc_cpu PUBLIC mc_codec Threads::Threads ${CMAKE_DL_LIBS})

# The plain loops rely on the compiler to hoist their switches and to vectorise them.
set_source_files_properties(elementwise.c portable.c tiles.c PROPERTIES COMPILE_OPTIONS -O3)
