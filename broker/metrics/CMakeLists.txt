# Only libmicrohttpd's headers: server.c loads the library, and says why.
add_library(mc_metrics STATIC listener.c pages.c server.c)
target_include_directories(mc_metrics SYSTEM PRIVATE ${MC_HTTPD_INCLUDE_DIRS})
target_link_libraries(mc_metrics PUBLIC mc_transport PRIVATE ${CMAKE_DL_LIBS})
