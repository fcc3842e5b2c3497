add_library(mc_measure STATIC measure.c)
target_link_libraries(mc_measure PUBLIC mc_codec)

add_library(mc_bench STATIC echo.c kernels.c main.c)
target_link_libraries(mc_bench PUBLIC mc_measure mc_connection mc_broker mc_json)
