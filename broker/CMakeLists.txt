add_subdirectory(metrics)

mc_sources(sources config/*.c config/sections/*.c pipeline/formats/*.c pipeline/formats/parts/*.c)
add_library(mc_config STATIC ${sources})
target_link_libraries(mc_config PUBLIC mc_codec PRIVATE mc_cbor mc_compression mc_files mc_json mc_transport mc_yaml)

mc_sources(sources core/*.c core/*/*.c pipeline/*.c)
add_library(mc_core STATIC ${sources})
target_link_libraries(mc_core PUBLIC mc_codec mc_config)

mc_sources(sources *.c io/*.c io/*/*.c launch/*.c pipeline/ends/*.c pipeline/ends/*/*.c reload/*.c
  state/*.c)
add_library(mc_broker STATIC ${sources})
target_link_libraries(mc_broker
  PUBLIC mc_config mc_core mc_files mc_json mc_metrics mc_transport Threads::Threads
  PRIVATE mc_files PkgConfig::MC_SQLITE PkgConfig::MC_ZLIB)
