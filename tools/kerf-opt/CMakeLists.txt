add_executable(kerf-opt kerf-opt.cpp)
target_link_libraries(kerf-opt PRIVATE KerfPasses KerfCodegen)
kerf_use_precompiled_header(kerf-opt)
