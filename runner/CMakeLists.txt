add_library(KerfDevice STATIC Device.c)

add_library(KerfServer STATIC CpuTimer.c CudaTimer.c Server.c)
target_link_libraries(KerfServer PUBLIC KerfDevice KerfLoader)

set(libraries KerfServer KerfDevice KerfLoader)
set(sources ${CMAKE_CURRENT_SOURCE_DIR}/kerf-runner.c)
foreach(library ${libraries})
  get_target_property(own ${library} SOURCES)
  get_target_property(folder ${library} SOURCE_DIR)
  list(TRANSFORM own PREPEND ${folder}/)
  list(APPEND sources ${own})
endforeach()

# The runner is copied to other machines, of either architecture. So it is linked against stubs, as
# model libraries are, and runs wherever they do.
function(kerf_runner name arch)
  set(folder ${CMAKE_CURRENT_BINARY_DIR}/${arch})
  set(program ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/${name})
  kerf_stubs(stubs ${arch} ${folder} ${PROJECT_SOURCE_DIR}/runtime ${CMAKE_CURRENT_SOURCE_DIR})
  add_custom_command(OUTPUT ${program}
    COMMAND ${KERF_CLANG} --target=${arch}-linux-gnu -std=gnu11 -D_GNU_SOURCE -O2 -Wall -Werror
            -fPIC $<$<STREQUAL:${arch},aarch64>:-mno-outline-atomics> -I ${PROJECT_SOURCE_DIR}
            ${sources} -fuse-ld=lld -nodefaultlibs -Wl,--as-needed ${stubs} -o ${program}
    DEPENDS kerf-runner.c ${libraries} ${stubs} COMMAND_EXPAND_LISTS)
  add_custom_target(${name} DEPENDS ${program})
endfunction()

if(KERF_SANITIZE)
  add_executable(kerf-runner kerf-runner.c)
  target_link_libraries(kerf-runner PRIVATE KerfServer)
else()
  kerf_runner(kerf-runner ${CMAKE_SYSTEM_PROCESSOR})
endif()
kerf_runner(kerf-runner-${KERF_FOREIGN_ARCH} ${KERF_FOREIGN_ARCH})
