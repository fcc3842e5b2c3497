# The status page, as a C string.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS page/index.html)
file(READ page/index.html page HEX)
string(REGEX REPLACE "(..)" "\\\\x\\1" page "${page}")
file(CONFIGURE OUTPUT index.html.inc CONTENT "\"@page@\"\n" @ONLY)

# Of libmicrohttpd only the headers: server.c loads the library, and says why.
mc_sources(sources *.c page/*.c)
add_library(mc_metrics STATIC ${sources})
target_include_directories(mc_metrics PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_include_directories(mc_metrics SYSTEM PRIVATE ${MC_HTTPD_INCLUDE_DIRS})
target_link_libraries(mc_metrics PUBLIC mc_transport PRIVATE mc_json mc_png ${CMAKE_DL_LIBS})
