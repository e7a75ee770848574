# `make` builds and runs main.c on this machine, and `make TARGET=sme` under QEMU.
TARGET ?= host
INSITU ?= insitu
BUILD ?= build
CFLAGS ?= -std=c11 -O2 -Wall -Wextra -Werror -pedantic

ifeq ($(TARGET),sme)
CC = aarch64-linux-gnu-gcc
LDFLAGS += -static
VECTOR_BYTES ?= 64
EMULATOR = qemu-aarch64 -cpu max,sme-default-vector-length=$(VECTOR_BYTES)
endif

OUT := $(BUILD)/$(TARGET)

.PHONY: run
run: $(OUT)/main
	$(EMULATOR) $<

$(OUT)/main: main.c $(OUT)/classifier.o
	$(CC) $(CFLAGS) $(LDFLAGS) -I$(OUT) $^ -lm -o $@

# This writes classifier.h too.
$(OUT)/classifier.o: ../classifier.mlir
	mkdir -p $(OUT)
	$(INSITU) compile $< --target $(TARGET) --no-heap -o $@
