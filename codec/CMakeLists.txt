add_library(mc_codec STATIC
  arena.c buffer.c copier.c decode.c dtype.c encode.c error.c link.c message.c piece.c scan.c select.c slice.c
  tensor.c tensor_map.c text.c value.c)
target_link_libraries(mc_codec PUBLIC PkgConfig::MC_MSGPACK m)

# Apart, so that the broker core and the CUDA module do not link libzmq.
add_library(mc_wire STATIC channel.c keys.c peer.c shared.c tether.c wire.c)
target_link_libraries(mc_wire PUBLIC mc_codec PkgConfig::MC_ZMQ)

add_library(mc_json STATIC json.c)
target_link_libraries(mc_json PUBLIC mc_codec PRIVATE PkgConfig::MC_JANSSON)

add_library(mc_files STATIC npy.c safetensors.c tensor_file.c tensor_file_write.c)
target_link_libraries(mc_files PUBLIC mc_codec PRIVATE PkgConfig::MC_JANSSON)
