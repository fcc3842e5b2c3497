# The install component `python`: what pip adds to the Python package on Linux. The program and the
# runtime both look for the CUDA module beside themselves.
set(targets meshcast meshcast_python)
if(TARGET meshcast_cuda)
  list(APPEND targets meshcast_cuda)
endif()
install(TARGETS ${targets} DESTINATION meshcast COMPONENT python EXCLUDE_FROM_ALL)
add_custom_target(meshcast_python_package)
add_dependencies(meshcast_python_package ${targets})

if(NOT SKBUILD)
  set(SKBUILD_SCRIPTS_DIR bin)
endif()
install(PROGRAMS cmake/wheel/launcher.py RENAME meshcast DESTINATION ${SKBUILD_SCRIPTS_DIR}
        COMPONENT python EXCLUDE_FROM_ALL)

if(SKBUILD)
  # Where build.py puts the libraries that are opened with dlopen.
  set_target_properties(meshcast meshcast_python PROPERTIES INSTALL_RPATH $ORIGIN/lib)
  if(TARGET meshcast_cuda)
    # NVIDIA's wheels of the same environment, which need not have been activated.
    foreach(folder cu13 cublas cuda_nvrtc cufft nccl)
      set_property(TARGET meshcast_cuda APPEND PROPERTY INSTALL_RPATH $ORIGIN/../nvidia/${folder}/lib)
    endforeach()
  endif()
endif()
