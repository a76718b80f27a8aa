add_executable(fuzz-onnx Onnx.cpp ProtobufMutator.cpp)
add_executable(fuzz-pt2 Pt2.cpp)
add_executable(fuzz-npy Npy.cpp)
add_executable(fuzz-records Records.cpp)
foreach(target fuzz-onnx fuzz-pt2 fuzz-npy fuzz-records)
  target_link_libraries(${target} PRIVATE KerfDriver -fsanitize=fuzzer)
  kerf_use_precompiled_header(${target})
endforeach()

add_executable(fuzz-runner Runner.c)
target_link_libraries(fuzz-runner PRIVATE KerfServer -fsanitize=fuzzer
  -Wl,--wrap=alarm,--wrap=clock_gettime,--wrap=dlopen,--wrap=kerfPoolOpen)
