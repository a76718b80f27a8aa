# For each architecture: each target's runtime as one object, and stubs of glibc.
# The compiler embeds them, and links them into each model library.
set(common Cpu.c Dispatch.c Flow.c Model.c Session.c Shapes.c State.c)
set(cpu Affinity.c Chain.c Context.c CpuCount.c Pool.c)
set(cuda Commands.c Context.c Device.c Driver.c Graphs.c Lanes.c Launch.c Stretches.c)
list(TRANSFORM cuda PREPEND cuda/)
file(GLOB_RECURSE headers *.h *.def)
include(Stubs.cmake)

foreach(arch x86_64 aarch64)
  set(folder ${CMAKE_CURRENT_BINARY_DIR}/${arch})
  file(MAKE_DIRECTORY ${folder})
  foreach(target cpu cuda)
    set(sources ${common} ${${target}})
    list(TRANSFORM sources PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)
    add_custom_command(OUTPUT ${folder}/${target}.o
      COMMAND ${KERF_CLANG} --target=${arch}-linux-gnu -std=gnu11 -D_GNU_SOURCE -O2
              -Wall -Werror -fPIC -fvisibility=hidden -fno-stack-protector
              $<$<STREQUAL:${arch},aarch64>:-mno-outline-atomics>
              -I ${PROJECT_SOURCE_DIR} -fuse-ld=lld -nostdlib -r ${sources}
              -o ${folder}/${target}.o
      DEPENDS ${sources} ${headers} COMMAND_EXPAND_LISTS)
    list(APPEND parts ${folder}/${target}.o)
  endforeach()
  kerf_stubs(stubs ${arch} ${folder} ${CMAKE_CURRENT_SOURCE_DIR})
  list(APPEND parts ${stubs})
endforeach()
add_custom_target(KerfRuntime DEPENDS ${parts})
set(KERF_RUNTIME_PARTS ${parts} ${CMAKE_CURRENT_SOURCE_DIR}/kerf.h PARENT_SCOPE)

# What Kerf's own programs need to load and call a model library.
add_library(KerfLoader STATIC Affinity.c Cpu.c CpuCount.c Dispatch.c Loader.c Pool.c cuda/Driver.c)
target_compile_definitions(KerfLoader PUBLIC $<$<COMPILE_LANGUAGE:C>:_GNU_SOURCE>)
