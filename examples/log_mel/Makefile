# `make` builds and runs main.c on this machine. It needs JAX.
INSITU ?= insitu
PYTHON ?= python
BUILD ?= build
CFLAGS ?= -std=c11 -O2 -Wall -Wextra -Werror -pedantic

.DELETE_ON_ERROR:
.PHONY: run
run: $(BUILD)/main
	$<

$(BUILD)/main: main.c $(BUILD)/log_mel.o
	$(CC) $(CFLAGS) $(LDFLAGS) -I$(BUILD) $^ -lm -o $@

# This writes log_mel.h too.
$(BUILD)/log_mel.o: $(BUILD)/log_mel.mlir
	$(INSITU) compile $< --no-heap -o $@

$(BUILD)/log_mel.mlir: log_mel.py
	mkdir -p $(BUILD)
	$(PYTHON) $< > $@
