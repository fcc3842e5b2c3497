# What an installation has beyond the code, and the .deb that `cpack` makes of it all.
set(share ${CMAKE_INSTALL_DATAROOTDIR})

# The page is the program's own help, so a cross build has one only if it can run the program.
if(NOT CMAKE_CROSSCOMPILING OR CMAKE_CROSSCOMPILING_EMULATOR)
  add_custom_command(OUTPUT meshcast.1.gz
    COMMAND ${PROJECT_SOURCE_DIR}/cmake/man-page.sh meshcast.1
            ${CMAKE_CROSSCOMPILING_EMULATOR} $<TARGET_FILE:meshcast>
    COMMAND gzip -9nf meshcast.1
    DEPENDS meshcast cmake/man-page.sh VERBATIM)
  add_custom_target(meshcast_man_page ALL DEPENDS meshcast.1.gz)
  install(FILES ${PROJECT_BINARY_DIR}/meshcast.1.gz DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
else()
  message(STATUS "Man page: skipped, as CMAKE_CROSSCOMPILING_EMULATOR is not set")
endif()

install(FILES cmake/completion/meshcast.bash RENAME meshcast
        DESTINATION ${share}/bash-completion/completions)
install(FILES cmake/completion/meshcast.zsh RENAME _meshcast
        DESTINATION ${share}/zsh/vendor-completions)
install(FILES cmake/completion/meshcast.fish DESTINATION ${share}/fish/vendor_completions.d)

# Laid out as in the source, so that the manual's links hold. Files are chosen by kind, to leave out
# the keys, models and builds that running the examples puts beside them.
install(FILES README.md cmake/copyright TYPE DOC)
install(DIRECTORY config docs examples TYPE DOC USE_SOURCE_PERMISSIONS FILES_MATCHING
  REGEX "\\.(c|cu|h|java|md|png|py|sbatch|service|sh|svg|yaml)$|/(CMakeLists\\.txt|Dockerfile)$"
  REGEX "/(\\.[^/]*|__pycache__|build[^/]*|data|model)$" EXCLUDE)

set(CPACK_GENERATOR DEB)
set(CPACK_SOURCE_GENERATOR "")
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT "The meshcast authors" CACHE STRING "The Maintainer of the .deb")
set(CPACK_PACKAGE_DESCRIPTION
"A message broker whose workers run float8 kernels, collectives and plugins
on GPUs or CPUs. This package has the program, the C library and its headers,
the manual and examples. It does not need CUDA.")
# With a tilde, apt takes the package that has the module for the newer one.
if(NOT TARGET meshcast_cuda)
  set(CPACK_DEBIAN_PACKAGE_VERSION ${PROJECT_VERSION}~nocuda)
  string(APPEND CPACK_PACKAGE_DESCRIPTION "\nIt was built without the CUDA module, and cannot use a GPU.")
endif()
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_COMPRESSION_TYPE xz)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)

# dpkg-shlibdeps sees only what is linked. Of what is opened at run time, `linear` needs OpenBLAS
# and metrics need libmicrohttpd. Nothing needs NVIDIA's libraries until there is a GPU.
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS "libmicrohttpd12, libopenblas0")
set(CPACK_DEBIAN_PACKAGE_SUGGESTS libczmq-dev) # for embed.h
include(CPack)
