find_program(KBUILD kbuild REQUIRED)
find_package(Threads REQUIRED)

# kbuild_add_library(NAME SPECS path... TARGETS target...)
#
# A static library that holds the specs' kernels, declared in NAME.h. The bundle is NAME/NAME.kbundle.
function(kbuild_add_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SPECS;TARGETS")
  list(TRANSFORM arg_TARGETS PREPEND --target=)
  set(dir ${CMAKE_CURRENT_BINARY_DIR}/${name})

  # This runs in every build, since only kbuild knows which files the kernels include. With nothing new, the exported
  # source keeps its date and is not compiled again.
  add_custom_target(${name}_bundle
    COMMAND ${KBUILD} ${arg_SPECS} ${arg_TARGETS} -B ${dir}/build
    COMMAND ${KBUILD} bundle ${dir}/build -o ${dir}/${name}.kbundle
    COMMAND ${KBUILD} export ${dir}/${name}.kbundle --lang c --name ${name} -o ${dir}/exported
    COMMAND ${CMAKE_COMMAND} -E copy_if_different ${dir}/exported/${name}.c ${dir}/exported/${name}.h ${dir}
    BYPRODUCTS ${dir}/${name}.c ${dir}/${name}.h
    WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
    VERBATIM)

  add_library(${name} STATIC ${dir}/${name}.c)
  add_dependencies(${name} ${name}_bundle)
  target_include_directories(${name} PUBLIC ${dir})
  target_link_libraries(${name} PRIVATE ${CMAKE_DL_LIBS} m Threads::Threads)
  # Unoptimised, the checks before each launch cost several times as much.
  target_compile_options(${name} PRIVATE -O2)
endfunction()
