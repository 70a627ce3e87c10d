cmake_minimum_required(VERSION 3.20)
project(axpy_app C CXX)

find_program(KBUILD kbuild REQUIRED)
find_package(Threads REQUIRED)
set(BUNDLE "" CACHE FILEPATH "A bundle made elsewhere. With none, specs/ is built and tuned for this CPU.")

if(NOT BUNDLE)
  set(BUNDLE ${CMAKE_CURRENT_BINARY_DIR}/app.kbundle)
  file(GLOB SPECS CONFIGURE_DEPENDS specs/*)
  add_custom_command(
    OUTPUT ${BUNDLE}
    COMMAND ${KBUILD} ${CMAKE_CURRENT_SOURCE_DIR}/specs --target cpu -B kernel-build
    COMMAND ${KBUILD} bundle kernel-build -o ${BUNDLE}
    DEPENDS ${SPECS}
    VERBATIM)
endif()

add_custom_command(
  OUTPUT generated/app.c generated/app.h
  COMMAND ${KBUILD} export ${BUNDLE} --lang c --name app -o generated
  DEPENDS ${BUNDLE}
  VERBATIM)

add_library(kernels STATIC generated/app.c)
target_include_directories(kernels PUBLIC ${CMAKE_CURRENT_BINARY_DIR}/generated)
target_link_libraries(kernels PRIVATE ${CMAKE_DL_LIBS} m Threads::Threads)
# Unoptimised, the checks before each launch cost several times as much.
target_compile_options(kernels PRIVATE -O2)

add_executable(axpy_app main.cpp)
target_link_libraries(axpy_app PRIVATE kernels)
