# `make` builds and runs main.c on this machine.
INSITU ?= insitu
BUILD ?= build
CFLAGS ?= -std=c11 -O2 -Wall -Wextra -Werror -pedantic

.PHONY: run
run: $(BUILD)/main
	$<

$(BUILD)/main: main.c $(BUILD)/filter.o
	$(CC) $(CFLAGS) $(LDFLAGS) -I$(BUILD) $^ -lm -o $@

# This writes filter.h too.
$(BUILD)/filter.o: filter.mlir
	mkdir -p $(BUILD)
	$(INSITU) compile $< --entry step --entry peak --no-heap -o $@
