add_library(KerfDevice STATIC Device.c)

add_library(KerfServer STATIC CpuTimer.c CudaTimer.c Server.c)
target_link_libraries(KerfServer PUBLIC KerfDevice KerfLoader)
add_executable(kerf-runner kerf-runner.c)
target_link_libraries(kerf-runner PRIVATE KerfServer)

# For a board of the other architecture, which needs no toolchain then.
set(foreign ${KERF_FOREIGN_ARCH})
set(sources)
foreach(target kerf-runner KerfServer KerfDevice KerfLoader)
  get_target_property(own ${target} SOURCES)
  get_target_property(folder ${target} SOURCE_DIR)
  list(TRANSFORM own PREPEND ${folder}/)
  list(APPEND sources ${own})
endforeach()
set(runner ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/kerf-runner-${foreign})
add_custom_command(OUTPUT ${runner}
  COMMAND ${KERF_CLANG} --target=${foreign}-linux-gnu -std=gnu11 -D_GNU_SOURCE -O2 -fuse-ld=lld
          -I ${PROJECT_SOURCE_DIR} ${sources} -o ${runner}
  DEPENDS kerf-runner)
add_custom_target(KerfForeignRunner DEPENDS ${runner})
set(KERF_FOREIGN_RUNNER ${runner} PARENT_SCOPE)
