add_executable(meshcast
  call.c call_parse.c call_print.c call_save.c check.c client.c describe.c local.c main.c
  selftest.c show.c status.c up.c worker.c)
target_link_libraries(meshcast
  PRIVATE mc_checks mc_connection mc_selftest mc_broker mc_files mc_wire PkgConfig::JANSSON)
