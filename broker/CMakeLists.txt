include(config.cmake)
