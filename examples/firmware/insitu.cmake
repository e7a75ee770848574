# Copy this file into your project, and then:
#
#   include(insitu.cmake)
#   insitu_add_model(spotter MODEL spotter.tflite TARGET cortex-m4 OPTIONS --io-in-arena)
#   target_link_libraries(firmware PRIVATE spotter)
#
# `spotter` is a static library that provides spotter.h. It is compiled again when the model or the
# options change. Set INSITU if the command is not on the PATH.
include_guard(GLOBAL)
find_program(INSITU insitu REQUIRED)

function(insitu_add_model name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "MODEL;TARGET" "OPTIONS")
  if(NOT arg_MODEL OR NOT arg_TARGET OR arg_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "Call insitu_add_model(NAME MODEL file TARGET name [OPTIONS flag...])")
  endif()
  get_filename_component(model "${arg_MODEL}" ABSOLUTE)
  set(folder "${CMAKE_CURRENT_BINARY_DIR}/insitu/${name}")
  set(flags --target "${arg_TARGET}" --name "${name}" ${arg_OPTIONS})
  # Make does not notice that a command has changed, but does notice this file.
  file(GENERATE OUTPUT "${folder}/flags.txt" CONTENT "${model} ${flags}")
  add_custom_command(
    OUTPUT "${folder}/${name}.o" "${folder}/${name}.h"
    COMMAND ${INSITU} compile "${model}" ${flags} -o "${folder}/${name}.o"
    DEPENDS "${model}" "${folder}/flags.txt"
    VERBATIM)
  add_library(${name} STATIC "${folder}/${name}.o" "${folder}/${name}.h")
  set_target_properties(${name} PROPERTIES LINKER_LANGUAGE C)
  target_include_directories(${name} INTERFACE "${folder}")
endfunction()
