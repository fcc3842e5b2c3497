# Each target is a test that runs its seeds, and in run.sh's build also a libFuzzer program.
add_library(mc_replay OBJECT replay.c)
target_link_libraries(mc_replay PRIVATE mc_unit)

foreach(name config decompress expression formats json messages recording selection tensor_file)
  add_library(mc_fuzz_${name} OBJECT ${name}.c)
  target_link_libraries(mc_fuzz_${name} PUBLIC mc_unit mc_config mc_files PkgConfig::MC_ZLIB)
  mc_test(fuzz_${name} LIBS mc_fuzz_${name} mc_replay)
  if(MESHCAST_SANITIZE MATCHES fuzzer)
    add_executable(fuzz_${name})
    target_link_libraries(fuzz_${name} PRIVATE mc_fuzz_${name})
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  endif()
endforeach()
