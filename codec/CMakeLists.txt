add_library(mc_codec STATIC arena.c buffer.c dtype.c error.c tensor.c text.c value.c)
target_link_libraries(mc_codec PUBLIC PkgConfig::MSGPACK m)
