find_package(GTest REQUIRED CONFIG)

add_executable(kerf-tests
  unit/ArmTest.cpp
  unit/CudaGeneratorTest.cpp
  unit/EvaluatorTest.cpp
  unit/FrontierTest.cpp
  unit/GeneratorTest.cpp
  unit/GradientGeneratorTest.cpp
  unit/PoolTest.cpp
  unit/SymIntTest.cpp
  unit/TallyTest.cpp
  unit/TunerTest.cpp)
target_link_libraries(kerf-tests PRIVATE KerfDriver GTest::gmock_main)
add_dependencies(kerf-tests kerf-runner kerf-runner-${KERF_FOREIGN_ARCH})
kerf_use_precompiled_header(kerf-tests)
set_source_files_properties(unit/ArmTest.cpp unit/TunerTest.cpp PROPERTIES
  COMPILE_DEFINITIONS KERF_BINARY_DIR="${PROJECT_BINARY_DIR}")

if(KERF_SANITIZE)
  add_subdirectory(fuzz)
endif()

configure_file(lit/lit.site.cfg.in lit/lit.site.cfg @ONLY)
