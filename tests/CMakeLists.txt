pkg_check_modules(MC_CMOCKA REQUIRED IMPORTED_TARGET cmocka)

# mc_test(NAME SOURCES ... LIBS ...) makes the cmocka program test_NAME. Status 77 is a skip.
function(mc_test name)
  cmake_parse_arguments(arg "" "" "SOURCES;LIBS" ${ARGN})
  add_executable(test_${name} ${arg_SOURCES})
  target_link_libraries(test_${name} PRIVATE ${arg_LIBS} PkgConfig::MC_CMOCKA)
  add_test(NAME ${name} COMMAND test_${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}/tests)
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 300)
endfunction()

add_library(poison MODULE support/poison.c)

foreach(part unit fuzz files cpu cuda plugins bench)
  add_subdirectory(${part})
endforeach()
