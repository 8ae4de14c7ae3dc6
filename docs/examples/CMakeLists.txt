cmake_minimum_required(VERSION 3.13)
project(examples C)

set(OFFLOAD_FLAGS -fopenmp-targets=x86_64-pc-linux-gnu
    CACHE STRING "The devices to compile for, such as --offload-arch=sm_90")

find_package(offload-rs 0.1 REQUIRED)

add_executable(saxpy saxpy.c)
target_link_libraries(saxpy PRIVATE offload-rs::runtime)
target_compile_options(saxpy PRIVATE ${OFFLOAD_FLAGS})
target_link_options(saxpy PRIVATE ${OFFLOAD_FLAGS})
