# `make` builds the firmware and runs it on an emulated board. `make TARGET=rv32imc` takes another.
TARGET ?= cortex-m4
INSITU ?= insitu
PYTHON ?= python3
BUILD ?= build
OPTIONS ?=
CFLAGS ?= -std=c11 -Os -Wall -Wextra -Werror

# For each target: QEMU's machine, and where its flash and its RAM start.
board.cortex-m0plus = microbit 0 0x20000000
board.cortex-m4 = mps2-an386 0 0x20000000
board.cortex-m7 = mps2-an500 0 0x20000000
board.cortex-m33 = mps2-an505 0x10000000 0x38000000
board.cortex-m55 = mps3-an547 0 0x20000000
board.rv32imc = virt 0x80000000 0x80100000
BOARD = $(or $(board.$(TARGET)),$(error There is no board here for $(TARGET)))

ifeq ($(TARGET),rv32imc)
# Debian's toolchain has no libraries for rv32imc. Those for rv32imac use no atomics here.
COMPILE = riscv64-unknown-elf-gcc --specs=picolibc.specs -march=rv32imac -mabi=ilp32
QEMU = qemu-system-riscv32 -bios none
else ifeq ($(TARGET),cortex-m0plus)
COMPILE = arm-none-eabi-gcc -mthumb -mcpu=$(TARGET)
QEMU = qemu-system-arm -global nrf51-soc.sram-size=65536
else
COMPILE = arm-none-eabi-gcc -mthumb -mcpu=$(TARGET) -mfloat-abi=hard
QEMU = qemu-system-arm
endif
OUT = $(BUILD)/$(TARGET)
PLACES = -Wl,--defsym=flash_start=$(word 2,$(BOARD)),--defsym=ram_start=$(word 3,$(BOARD))

.PHONY: run
run: $(OUT)/firmware.elf
	$(QEMU) -M $(word 1,$(BOARD)) -display none -monitor none -serial none -semihosting -kernel $<

$(OUT)/firmware.elf: main.c board.c $(OUT)/spotter.o board.h board.ld
	$(COMPILE) $(CFLAGS) -I$(OUT) -I$(BUILD) -nostartfiles $(PLACES) -T board.ld $(filter %.c %.o,$^) -lm -o $@

# This writes spotter.h too.
$(OUT)/spotter.o: $(BUILD)/spotter.tflite
	mkdir -p $(OUT)
	$(INSITU) compile $< --target $(TARGET) --io-in-arena $(OPTIONS) -o $@

# And this samples.h.
$(BUILD)/spotter.tflite: make_model.py
	$(PYTHON) $< $(BUILD)
