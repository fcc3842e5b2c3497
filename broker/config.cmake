add_library(mc_config STATIC config.c config_limits.c config_mesh.c config_node.c config_path.c config_pipeline.c
  config_port.c config_security.c endpoint.c gate.c ipc.c yaml.c)
target_link_libraries(mc_config PUBLIC mc_core PRIVATE mc_wire Threads::Threads PkgConfig::YAML)
