# A program with a model inside it:
#
#     cmake -S examples/cmake -B classify -DCMAKE_PREFIX_PATH=<where Kerf is installed>
#     cmake --build classify && classify/classify

cmake_minimum_required(VERSION 3.20)
project(Classify LANGUAGES CXX)

find_package(Kerf REQUIRED)
kerf_add_model(digits ../digits/digits.onnx OPTIONS --dim batch=1)

add_executable(classify classify.cpp)
target_compile_features(classify PRIVATE cxx_std_17)
target_link_libraries(classify PRIVATE digits)
