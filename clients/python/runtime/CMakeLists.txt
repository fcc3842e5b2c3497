# meshcast._runtime, the extension that runs Python actors inside the C worker. It uses Python's
# stable ABI, so one build serves 3.10 and every later version.
find_package(Python 3.10 COMPONENTS Interpreter Development.Module)
if(NOT Python_FOUND)
  message(STATUS "No headers of Python 3.10 or later, so this build cannot serve Python actors")
  return()
endif()

set(package ${PROJECT_BINARY_DIR}/python/meshcast)
mc_sources(sources *.c)
add_library(meshcast_python MODULE ${sources})
set_target_properties(meshcast_python PROPERTIES
  PREFIX "" OUTPUT_NAME _runtime SUFFIX .abi3.so LIBRARY_OUTPUT_DIRECTORY ${package})
target_compile_definitions(meshcast_python PRIVATE Py_LIMITED_API=0x030A0000)
target_link_libraries(meshcast_python PRIVATE mc_actors Python::Module)
# Another libmeshcast in the process must not stand in for the code that is linked here.
target_link_options(meshcast_python PRIVATE LINKER:--exclude-libs,ALL)

# With links to the package's files beside the extension, PYTHONPATH=BUILD/python gives the whole
# package. So does a link to the CUDA module, which is looked for beside the code that loads it.
file(MAKE_DIRECTORY ${package})
file(GLOB links ${package}/*.py ${package}/*.pyi ${package}/libmeshcast_cuda.so)
file(REMOVE ${links} ${package}/py.typed ${package}/_up)
mc_sources(linked ../meshcast/*.py ../meshcast/*.pyi ../meshcast/py.typed ../meshcast/_up)
if(TARGET meshcast_cuda)
  list(APPEND linked ${PROJECT_BINARY_DIR}/libmeshcast_cuda.so)
endif()
foreach(file ${linked})
  cmake_path(GET file FILENAME name)
  file(CREATE_LINK ${file} ${package}/${name} SYMBOLIC)
endforeach()

if(MESHCAST_SANITIZE MATCHES address)
  execute_process(COMMAND ${CMAKE_C_COMPILER} -print-file-name=libasan.so
    OUTPUT_VARIABLE libasan OUTPUT_STRIP_TRAILING_WHITESPACE)
  configure_file(sitecustomize.py.in ${PROJECT_BINARY_DIR}/python/sitecustomize.py @ONLY)
endif()
