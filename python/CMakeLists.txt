find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_native NOMINSIZE NB_SUPPRESS_WARNINGS Arrays.cpp Module.cpp)
target_link_libraries(_native PRIVATE KerfDriver Python::NumPy)
add_dependencies(_native kerf kerf-runner)

# With build/python on the path, the package can be imported where it was built.
set(package ${CMAKE_CURRENT_BINARY_DIR}/kerf)
set_target_properties(_native PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
file(MAKE_DIRECTORY ${package})
file(CREATE_LINK ${CMAKE_RUNTIME_OUTPUT_DIRECTORY} ${package}/bin SYMBOLIC)
file(GLOB sources CONFIGURE_DEPENDS kerf/*.py*)
foreach(source ${sources})
  get_filename_component(name ${source} NAME)
  file(CREATE_LINK ${source} ${package}/${name} SYMBOLIC)
endforeach()

set_target_properties(_native kerf PROPERTIES INSTALL_RPATH ${LLVM_LIBRARY_DIR})
install(TARGETS _native DESTINATION kerf)
install(TARGETS kerf kerf-runner DESTINATION kerf/bin)
