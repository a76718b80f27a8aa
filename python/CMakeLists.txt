find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module NumPy
             ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_runtime STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS
  Addresses.cpp Arrays.cpp Devices.cpp PooledLibrary.cpp Runtime.cpp ../driver/Library.cpp
  ../driver/Session.cpp ../support/Files.cpp ../support/Format.cpp)
target_link_libraries(_runtime PRIVATE KerfLoader Python::NumPy
  ${LLVM_LIBRARY_DIR}/libLLVMSupport.a ${LLVM_LIBRARY_DIR}/libLLVMDemangle.a)
kerf_stand_alone(_runtime)

nanobind_add_module(_native STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS Compiler.cpp Supervisor.cpp)
add_dependencies(_native _runtime)
foreach(module _runtime _native)
  target_link_options(${module} PRIVATE
    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/Exports.map)
endforeach()

if(SKBUILD)
  kerf_link_statically(_native)
  install(TARGETS _runtime LIBRARY DESTINATION kerf COMPONENT runtime)
  install(TARGETS _native LIBRARY DESTINATION kerf COMPONENT compiler)
  install(FILES runtime-only/_native.py DESTINATION kerf COMPONENT no-compiler)
  return()
endif()

target_link_libraries(_native PRIVATE KerfCommands)
add_dependencies(_native ${KERF_RUNNERS})

# With build/python on the path, the package can be imported where it was built.
set(package ${CMAKE_CURRENT_BINARY_DIR}/kerf)
set_target_properties(_native _runtime PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
file(MAKE_DIRECTORY ${package})
file(CREATE_LINK ${CMAKE_RUNTIME_OUTPUT_DIRECTORY} ${package}/bin SYMBOLIC)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/kerf
     kerf/*.py kerf/*.pyi kerf/py.typed)
file(MAKE_DIRECTORY ${package}/_torch)
foreach(name ${sources})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/kerf/${name} ${package}/${name} SYMBOLIC)
endforeach()

# So can its entry point for PyTorch be found.
set(metadata ${CMAKE_CURRENT_BINARY_DIR}/kerf_compiler.dist-info)
file(WRITE ${metadata}/METADATA "Name: kerf-compiler\nVersion: ${PROJECT_VERSION}\n")
file(WRITE ${metadata}/entry_points.txt
     "[torch_dynamo_backends]\nkerf = kerf.torch_backend:backend\n")
