add_library(mc_measure STATIC measure.c)
target_link_libraries(mc_measure PUBLIC mc_codec)
