# The same firmware as the Makefile's, for a Cortex-M4:
#   cmake -B build/cmake && cmake --build build/cmake --target run
cmake_minimum_required(VERSION 3.18)
set(CMAKE_SYSTEM_NAME Generic)
set(CMAKE_C_COMPILER arm-none-eabi-gcc)
set(CMAKE_C_FLAGS_INIT "-mthumb -mcpu=cortex-m4 -mfloat-abi=hard -Os")
set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)
project(firmware C)

find_program(PYTHON python3 REQUIRED)
add_custom_command(
  OUTPUT spotter.tflite samples.h
  COMMAND "${PYTHON}" "${PROJECT_SOURCE_DIR}/make_model.py" "${PROJECT_BINARY_DIR}"
  DEPENDS make_model.py
  VERBATIM)

include(insitu.cmake)
insitu_add_model(spotter
  MODEL "${PROJECT_BINARY_DIR}/spotter.tflite" TARGET cortex-m4 OPTIONS --io-in-arena)

add_executable(firmware main.c board.c)
target_include_directories(firmware PRIVATE "${PROJECT_BINARY_DIR}")
target_link_libraries(firmware PRIVATE spotter)
target_link_options(firmware PRIVATE -nostartfiles
  LINKER:--defsym=flash_start=0,--defsym=ram_start=0x20000000 -T "${PROJECT_SOURCE_DIR}/board.ld")

add_custom_target(run
  qemu-system-arm -M mps2-an386 -display none -monitor none -serial none -semihosting
  -kernel "$<TARGET_FILE:firmware>"
  VERBATIM)
