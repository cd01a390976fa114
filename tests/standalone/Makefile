# The CPU kernels without torch: under sanitizers, for Arm, and from clang. Run it from the top
# folder, as `make kernel-check`. The first build records results, and the others must match them.
BUILD := build/standalone
SOURCES := kernels/cpu/dispatch.cpp kernels/cpu/large_blocks.cpp $(wildcard tests/standalone/*.cpp)
HEADERS := $(shell find kernels tests/standalone -name '*.h')
CCACHE := $(shell command -v ccache)
COMMON := -std=c++20 -I. -Wall -Wextra -Werror -Wno-psabi -pthread \
  -ffp-contract=fast -fno-math-errno -fopenmp-simd -DTORCH_GINAR_ISA=checked

ADDRESS := -O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all
address-16 := g++ $(ADDRESS) -DTORCH_GINAR_VECTOR_BYTES=16
# AVX-512's tiles without its instructions: any processor runs them, and each access is checked.
address-64 := g++ $(ADDRESS) -DTORCH_GINAR_VECTOR_BYTES=64
thread := g++ -O1 -g1 -fsanitize=thread -DTORCH_GINAR_VECTOR_BYTES=32 -mavx2 -mfma
arm := aarch64-linux-gnu-g++ -O2 -static -DTORCH_GINAR_VECTOR_BYTES=16
clang := clang++-15 -O2 -DTORCH_GINAR_VECTOR_BYTES=32 -mavx2 -mfma
arm-launcher := qemu-aarch64
# ThreadSanitizer of GCC 12 cannot start under the widest address randomisation.
thread-launcher := setarch --addr-no-randomize
COMPARED := address-64 thread arm clang

.PHONY: all $(COMPARED)
.SECONDARY:
.DELETE_ON_ERROR:
all: $(COMPARED)

$(COMPARED): %: $(BUILD)/%/kernels $(BUILD)/expected
	$($*-launcher) $< compare $(BUILD)/expected

$(BUILD)/expected: $(BUILD)/address-16/kernels
	$< record $@

$(BUILD)/%/kernels: $(SOURCES) $(HEADERS) tests/standalone/Makefile
	mkdir -p $(@D)
	for source in $(SOURCES); do \
	  $(CCACHE) $($*) $(COMMON) -c $$source -o $(@D)/$$(basename $$source).o || exit; done
	$($*) -pthread $(@D)/*.o -o $@
