mc_sources(sources *.c pass/*.c)
add_library(mc_cpu STATIC ${sources})
target_link_libraries(mc_cpu PUBLIC mc_backend Threads::Threads ${CMAKE_DL_LIBS})

# The plain loops rely on the compiler to hoist their switches and to vectorise them.
set_source_files_properties(elementwise.c portable.c tiles.c PROPERTIES COMPILE_OPTIONS -O3)

mc_sources(signal_sources signal/*.c)
target_sources(mc_cpu PRIVATE ${signal_sources})
target_link_libraries(mc_cpu PRIVATE PkgConfig::MC_KISSFFT)
set_source_files_properties(signal/accumulate.c signal/reals.c PROPERTIES COMPILE_OPTIONS -O3)

if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  mc_sources(avx2_sources avx2/*.c)
  target_sources(mc_cpu PRIVATE ${avx2_sources})
  set_source_files_properties(${avx2_sources} PROPERTIES COMPILE_OPTIONS "-mavx2;-mfma;-mf16c")
  target_sources(mc_cpu PRIVATE avx512/avx512.c)
  set_source_files_properties(avx512/avx512.c PROPERTIES COMPILE_OPTIONS "-mavx512f;-mfma;-mf16c")
  # Given FMA, GCC 12 fuses complex products whatever -ffp-contract says.
  set_source_files_properties(avx2/loops.c PROPERTIES COMPILE_OPTIONS -mavx2)
endif()

# Nothing reads errno or the floating-point flags. Under a sanitizer, optimising so many loops would
# take minutes.
set(loop_flags -fno-math-errno -fno-trapping-math)
if(MESHCAST_SANITIZE)
  list(APPEND loop_flags -DMC_SCALAR_LOOPS -O0 -g1)
else()
  list(APPEND loop_flags -ftree-vectorize)
endif()
set_property(SOURCE pass/portable_loops.c avx2/loops.c APPEND PROPERTY COMPILE_OPTIONS ${loop_flags})
