add_subdirectory(metrics)

add_library(mc_core STATIC
  core/actions.c core/admit.c core/broker_actor.c core/calls.c core/clients.c core/core.c
  core/deadlines.c core/exchange.c core/forms.c core/kept.c core/link.c core/meter.c core/origin.c
  core/reply.c core/spec.c core/supervise.c core/target.c core/tasks.c)
target_link_libraries(mc_core PUBLIC mc_codec)

add_library(mc_config STATIC config.c config_limits.c config_mesh.c config_node.c config_path.c
  config_pipeline.c config_port.c config_security.c endpoint.c yaml.c)
target_link_libraries(mc_config PUBLIC mc_core PRIVATE mc_wire PkgConfig::MC_YAML)

add_library(mc_broker STATIC
  broker.c channels.c command.c gate.c ipc.c launcher.c shell.c sockets.c
  pipeline/deliver.c pipeline/formats.c pipeline/inlet.c pipeline/outlet.c pipeline/pipeline.c
  pipeline/port.c pipeline/status.c pipeline/steps.c)
target_link_libraries(mc_broker PUBLIC mc_core mc_config mc_json mc_metrics mc_wire Threads::Threads)
