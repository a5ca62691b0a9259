# `make` runs all the checks, and `make avx2 ROUNDS=100` one of them on more inputs.
# `avx512` is left out on a processor without it. Needs an x86-64 machine with AVX2,
# Debian's clang, libclang-rt-dev, g++-aarch64-linux-gnu and qemu-user, and
# a `python` that has torch, for its half types. `nehalem` needs pydet to have been built in this checkout.
ROOT := ../..
OUT := $(ROOT)/build/native
ROUNDS := 3
EMULATED_ROUNDS := 1

X86_CXX := clang++
ARM_CXX := aarch64-linux-gnu-g++
TORCH := $(shell python -c "import importlib.util as u; print(*u.find_spec('torch').submodule_search_locations)")
FLAGS := -std=c++17 -g1 -ffp-contract=off -pthread -Wall -Wextra -Werror -MMD -MP \
  -I$(ROOT)/csrc -isystem "$(TORCH)/include"
SANITIZE := -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all
# With UBSan, GCC takes minutes over these kernels. The x86 builds of the same source have it.
$(OUT)/arm/%: SANITIZE := -fsanitize=address

DRIVER := $(patsubst %.cpp,%.o,$(wildcard *.cpp))
KERNELS := $(patsubst $(ROOT)/%.cpp,%.o,$(wildcard $(ROOT)/csrc/cpu/*.cpp))

.PHONY: all avx512 avx2 baseline wide neon nehalem search
all: $(shell grep -qw avx512vl /proc/cpuinfo && echo avx512) avx2 baseline wide neon nehalem search

avx512: $(OUT)/x86/sanitized
	$< avx512 $(ROUNDS)

avx2: $(OUT)/x86/sanitized
	PYDET_ISA=avx2 $< avx2 $(ROUNDS)

baseline: $(OUT)/x86/sanitized
	PYDET_ISA=baseline $< baseline $(ROUNDS)

# Every kernel with 16 lanes, on any processor: the compiler splits the baseline's vectors.
wide: $(OUT)/x86/wide
	PYDET_ISA=baseline $< baseline $(EMULATED_ROUNDS)

# The leak checker needs ptrace, which qemu lacks.
neon: $(OUT)/arm/sanitized
	ASAN_OPTIONS=detect_leaks=0 qemu-aarch64 -L /usr/aarch64-linux-gnu $< neon $(EMULATED_ROUNDS)

# The very objects that ship, on a processor without AVX: an instruction that leaked into the baseline faults.
nehalem: $(OUT)/x86/shipped
	qemu-x86_64 -cpu Nehalem $< baseline $(EMULATED_ROUNDS)

search: $(OUT)/x86/search/sanitized
	$<

$(OUT)/x86/search/sanitized: $(OUT)/x86/search/main.o $(OUT)/x86/csrc/cpu/search/search.o
	$(X86_CXX) -pthread $(SANITIZE) $^ -o $@

$(OUT)/x86/sanitized: $(addprefix $(OUT)/x86/,$(KERNELS) $(DRIVER))
	$(X86_CXX) -pthread $(SANITIZE) $^ -o $@

$(OUT)/x86/wide: $(addprefix $(OUT)/x86/,$(subst baseline.o,wide.o,$(KERNELS)) $(DRIVER))
	$(X86_CXX) -pthread $(SANITIZE) $^ -o $@

$(OUT)/arm/sanitized: $(addprefix $(OUT)/arm/,$(KERNELS) $(DRIVER))
	$(ARM_CXX) -pthread $(SANITIZE) $^ -o $@

$(OUT)/x86/shipped: $(addprefix $(ROOT)/build/objects/pydet._C/,$(KERNELS)) $(addprefix $(OUT)/x86/,$(DRIVER))
	$(X86_CXX) -pthread $^ -o $@

# Only the kernels are instrumented. Optimising them as well would cost minutes and save seconds.
$(OUT)/x86/csrc/%.o: $(ROOT)/csrc/%.cpp
	@mkdir -p $(@D)
	$(X86_CXX) $(FLAGS) $(SANITIZE) -c $< -o $@

$(OUT)/x86/csrc/cpu/wide.o: $(ROOT)/csrc/cpu/baseline.cpp
	@mkdir -p $(@D)
	$(X86_CXX) $(FLAGS) $(SANITIZE) -DPYDET_PORTABLE_VECTOR_BYTES=64 -Wno-psabi -c $< -o $@

$(OUT)/arm/csrc/%.o: $(ROOT)/csrc/%.cpp
	@mkdir -p $(@D)
	$(ARM_CXX) $(FLAGS) $(SANITIZE) -c $< -o $@

$(OUT)/x86/%.o: %.cpp
	@mkdir -p $(@D)
	$(X86_CXX) $(FLAGS) -O1 -c $< -o $@

$(OUT)/arm/%.o: %.cpp
	@mkdir -p $(@D)
	$(ARM_CXX) $(FLAGS) -O1 -c $< -o $@

-include $(wildcard $(OUT)/*/*.d $(OUT)/*/csrc/cpu/*.d $(OUT)/*/csrc/cpu/search/*.d)
