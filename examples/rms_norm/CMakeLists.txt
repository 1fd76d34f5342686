cmake_minimum_required(VERSION 3.25)
project(RmsNorm LANGUAGES CXX CUDA)

find_package(Assay REQUIRED)
enable_testing()
assay_add_suite(rms_norm SOURCES spec.cpp rms_norm.cu)
