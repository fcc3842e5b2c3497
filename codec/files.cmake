add_library(mc_files STATIC npy.c safetensors.c tensor_file.c)
target_link_libraries(mc_files PUBLIC mc_codec PRIVATE PkgConfig::JANSSON)
