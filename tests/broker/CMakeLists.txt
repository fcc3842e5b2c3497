foreach(name allocation dispatch partials requests workers)
  mc_test(broker_${name} SOURCES ${name}.c LIBS mc_unit)
endforeach()
mc_test(broker_simulation
  SOURCES last_call_id.c simulation.c simulation_dispatch.c simulation_promises.c LIBS mc_unit)
mc_test(broker_restart SOURCES restart/processes.c restart/simulation.c LIBS mc_unit)
mc_test(broker_config SOURCES config.c LIBS mc_config)
mc_test(broker_reload LIBS mc_unit
  SOURCES reload/configs.c reload/processes.c reload/requests.c reload/simulation.c)
mc_test(broker_pipeline LIBS mc_unit mc_config
  SOURCES pipeline/model.c pipeline/peers.c pipeline/simulation.c)
