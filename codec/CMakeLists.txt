mc_sources(sources base/*.c expression/*.c mesh/*.c msgpack/*.c protocol/*.c tensor/*.c)
add_library(mc_codec STATIC ${sources} files/path.c value/coerce.c value/typed.c value/value.c)
target_link_libraries(mc_codec PUBLIC PkgConfig::MC_MSGPACK Threads::Threads m)

# The rest is apart, so that the CUDA module and the client link only what they use.
add_library(mc_public_value STATIC value/public_value.c)
target_link_libraries(mc_public_value PUBLIC mc_codec)

add_library(mc_json STATIC value/json.c)
target_link_libraries(mc_json PUBLIC mc_codec PRIVATE PkgConfig::MC_JANSSON)

add_library(mc_cbor STATIC value/cbor.c)
target_link_libraries(mc_cbor PUBLIC mc_codec PRIVATE PkgConfig::MC_CBOR)

add_library(mc_yaml STATIC value/yaml.c)
target_link_libraries(mc_yaml PUBLIC mc_codec PRIVATE PkgConfig::MC_YAML)

add_library(mc_compression STATIC compression/bitshuffle.c compression/decompress.c)
target_link_libraries(mc_compression PUBLIC mc_codec PkgConfig::MC_LZ4)

add_library(mc_files STATIC
  files/confine.c files/model_index.c files/npy.c files/npz.c files/safetensors.c files/scales.c
  files/tensor_file.c files/tensor_file_write.c files/zip.c
  files/growing/growing_file.c files/growing/npy_stack.c files/growing/recording.c)
target_link_libraries(mc_files PUBLIC mc_codec mc_json PRIVATE PkgConfig::MC_JANSSON PkgConfig::MC_ZLIB)

add_library(mc_png STATIC image/png.c)
target_link_libraries(mc_png PUBLIC mc_codec PRIVATE PkgConfig::MC_PNG)
