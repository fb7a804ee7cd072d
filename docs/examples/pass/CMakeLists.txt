cmake_minimum_required(VERSION 3.20)
project(UnrollShortLoops CXX)

find_package(Tirbridge REQUIRED CONFIG)
add_library(UnrollShortLoops MODULE UnrollShortLoops.cpp)
target_link_libraries(UnrollShortLoops PRIVATE Tirbridge::Tirbridge)
