# Builds, mounts, tests and packages gpufs. `make help` lists the targets.

comma := ,
SANITIZE ?=
BUILD ?= build$(if $(SANITIZE),/$(subst $(comma),-,$(SANITIZE)))
PREFIX ?= /usr/local
# Only some shells expand the ~ in PREFIX=~/.local.
override PREFIX := $(patsubst ~/%,$(HOME)/%,$(PREFIX))
CUDA_HOME ?= $(patsubst %/bin/nvcc,%,$(firstword $(realpath $(shell command -v nvcc)) /usr/local/cuda/bin/nvcc))
# A command passes through many small files, and takes 3% less time when they are optimised together.
CFLAGS ?= -O2 -g -flto=auto
FUZZ_SECONDS ?= 600
STRIP ?= strip

MAKEFLAGS += --no-print-directory --no-builtin-rules
.DELETE_ON_ERROR:
.SECONDARY:

# Set-up comes before a second make, which then sees what was installed.
remake = $(MAKE) $(if $(filter -j%,$(MAKEFLAGS)),,-j$(shell nproc))
find = $(sort $(shell find $(wildcard $(1)) /dev/null -name '$(2)' -not -path 'tools/python/build/*'))
objects = $(patsubst %,$(BUILD)/$(1)/%.o,$(2))
programs = $(patsubst $(2)/%.c,$(BUILD)/$(1)-%,$(wildcard $(2)/*.c))

toolkit := $(wildcard $(CUDA_HOME)/include/cuda.h)
# Debian's Toolkit is in /usr. Naming /usr/include would put it before C++'s headers, which must come first.
cuda_flags := -DGPUFS_CUDA -DGPUFS_CUDA_HOME='"$(abspath $(CUDA_HOME))"' \
	$(addprefix -isystem ,$(filter-out /usr/include,$(abspath $(CUDA_HOME)/include)))
includes := -D_GNU_SOURCE -I. $(if $(toolkit),$(cuda_flags)) \
	$(patsubst -I%,-isystem %,$(shell pkg-config --cflags fuse3 2>/dev/null)) $(CPPFLAGS)
warnings := -Wall -Wextra $(if $(WERROR),-Werror)
code_flags := $(CFLAGS) -pthread -fsigned-char \
	$(if $(SANITIZE),-fsanitize=$(SANITIZE) -fno-sanitize-recover=all -fno-omit-frame-pointer)
compile = $(includes) $(warnings) $(code_flags) -MMD -MP -c $< -o $@
link = $(code_flags) $(LDFLAGS) -o $@ -Wl,--as-needed
hdf5 := $(shell pkg-config --exists hdf5-serial 2>/dev/null && echo hdf5-serial || echo hdf5)
libraries := $(shell pkg-config --libs fuse3 2>/dev/null) -llodepng -lz -ltiff -ldeflate -ljpeg -lzip -ljansson -ledit -ldw -lmicrohttpd -lseccomp \
	$(shell pkg-config --libs $(hdf5) 2>/dev/null) -lhdf5_hl -llz4 -lstdc++ -lm -ldl
# clang does not say that it sanitizes, as gcc does.
fuzz_flags := -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all -D__SANITIZE_ADDRESS__

unbuilt := $(if $(toolkit),,gpu/cuda/% tools/preload/% tests/doubles/stand_in/%)
# gpufs carries these programs inside itself.
carried := $(addprefix $(BUILD)/programs/,compiler console decoder importer viewer)
command := tools/cli/main.c tools/cli/programs.c
core := $(filter-out $(unbuilt) $(command) tools/%/main.c,$(call find,common fs gpu keeper tools/base tools/cli tools/client tools/console tools/importer tools/mount tools/viewer,*.c) $(call find,fs gpu,*.cpp))
client := $(wildcard tools/client/*.c common/*.c)
benchmarks := $(call programs,bench,tools/bench)
test_servers := $(addprefix $(BUILD)/gpufs-,faulty yielding mortal)
test_programs := $(call programs,test,tests/programs) $(test_servers)
test_libraries := $(BUILD)/old-system.so $(BUILD)/plugins/libinverting.so $(if $(toolkit),$(BUILD)/stand-in/libcuda.so.1)
fuzzers := $(call programs,fuzz,tests/fuzz)
manual := $(addprefix $(BUILD)/man/,gpufs.1 gpufs.7 gpufs-mount.conf.5)

.PHONY: all mount umount test test-all torch cuda12 bench fuzz install uninstall deb lint format clean help \
	everything fuzzers manual tidy

all: $(BUILD)/gpufs $(BUILD)/libgpufs.so $(if $(toolkit),$(BUILD)/libgpufs-exec.so) ## build the command and its libraries
	$(if $(toolkit),,@echo 'No CUDA Toolkit is in $(CUDA_HOME), so this build serves cpu alone.')

mount: ## install missing packages, build, mount and show the devices [DIR=/gpu]
	@tools/setup/packages build
	@$(remake) all
	@tools/setup/mount $(BUILD)/gpufs $(DIR)

umount: $(BUILD)/gpufs ## undo `make mount` [DIR=/gpu]
	@$< umount -o config=mount.conf $(DIR)

test: ## install missing packages, build and run the quick tests [TESTS=FILE.bats] [SANITIZE=address,undefined|thread]
test-all: ## the same, with the very large and repeated runs too
test test-all:
	@tools/setup/packages build test manual
	@$(remake) everything
	BUILD=$(abspath $(BUILD)) SANITIZE=$(SANITIZE) tests/run $(or $(TESTS),$(if $(filter test,$@),--quick))

torch: ## install PyTorch and transformers in the build folder, for the tests of models
	@tools/setup/packages torch
	@$(remake) $(BUILD)/torch/ready

cuda12: ## build with CUDA 12.0 from NVIDIA's wheels, and compile the built-in kernels with its NVRTC
	@tools/setup/packages build test cuda12
	@$(remake) $(BUILD)/cuda12/toolkit/ready
	@$(remake) BUILD=$(BUILD)/cuda12 CUDA_HOME=$(BUILD)/cuda12/toolkit CFLAGS=-O0 WERROR=1 \
		$(addprefix $(BUILD)/cuda12/,gpufs libgpufs-exec.so test-attach test-peer stand-in/libcuda.so.1)
	BUILD=$(abspath $(BUILD))/cuda12 DEVICES=cpu tests/run tests/mount/driver.bats tests/exec/calls.bats

bench: ## measure speed beside tmpfs, the bus and PyTorch [ARGS=...]
	@tools/setup/packages build
	@$(remake) all $(benchmarks)
	BUILD=$(abspath $(BUILD)) tools/bench/run $(ARGS)

fuzz: ## fuzz each parser [FUZZ_SECONDS=600]
	@tools/setup/packages build fuzz
	@$(remake) fuzzers
	BUILD=$(abspath $(BUILD)) tests/fuzz/run $(FUZZ_SECONDS)

install: ## install [PREFIX=/usr/local] [DESTDIR=]
	@tools/setup/packages build manual
	@$(remake) all manual
	@tools/packaging/files install $(BUILD) '$(PREFIX)' '$(DESTDIR)'

uninstall: ## remove what `make install` made [PREFIX=/usr/local] [DESTDIR=]
	@tools/packaging/files uninstall $(BUILD) '$(PREFIX)' '$(DESTDIR)'

deb: ## make a Debian package in the build folder
	@tools/setup/packages build manual deb
	@$(remake) all manual
	@tools/packaging/deb $(BUILD)

c_files = $(foreach kind,c h cpp cu,$(call find,common fs gpu keeper tools tests docs,*.$(kind)))
scripts = $(shell grep -rlIE '^\#!.*\b(bash|sh|bats)$$' .ci tools tests docs)
python_files = $(shell grep -rlI '^\#!/usr/bin/env python' tools tests) $(call find,tools tests,*.py)
venv := $(BUILD)/venv
deno := cd tools/viewer/page && DENO_NO_UPDATE_CHECK=1 DENO_DIR=$(abspath $(BUILD))/deno $(abspath $(venv))/bin/deno -q

lint: ## check formatting, warnings, clang-tidy, shellcheck, ruff, mypy and deno
	@tools/setup/packages build lint
	@$(remake) $(venv)/ready
	@echo clang-format; clang-format --dry-run --Werror $(c_files)
	@echo shellcheck; shellcheck $(sort $(scripts) $(call find,tests,*.bats) $(call find,tests tools,*.bash))
	@echo ruff; $(venv)/bin/ruff check -q $(sort $(python_files))
	@$(venv)/bin/ruff format -q --diff $(sort $(python_files))
	@python3 tests/heredocs.py $(BUILD)/heredocs
	@$(venv)/bin/ruff check -q --no-cache --no-respect-gitignore $(BUILD)/heredocs
	@echo mypy; $(venv)/bin/mypy $(filter tools/%,$(sort $(python_files)))
	@echo deno; $(deno) fmt --check *.js
	@$(deno) lint
	@$(deno) check main.js
	@echo layers; tests/layers
	@$(remake) -k BUILD=$(BUILD)/lint CFLAGS=-O2 WERROR=1 tidy

format: ## format the C, Python and JavaScript sources
	@tools/setup/packages lint
	@$(remake) $(venv)/ready
	@clang-format -i $(c_files)
	@$(venv)/bin/ruff format -q $(sort $(python_files))
	@$(deno) fmt *.js

clean: ## remove the build folder [BUILD=build]
	rm -rf $(BUILD)

help: ## list these targets
	@awk -F':.*## ' '/^[a-z0-9-]+:.*## / { printf "make %-10s %s\n", $$1, $$2 }' Makefile

everything: all $(benchmarks) $(test_programs) $(test_libraries)
fuzzers: $(fuzzers)
manual: $(if $(shell command -v lowdown),$(manual))
tidy: $(patsubst %,$(BUILD)/objects/%.tidy,$(filter-out $(unbuilt),$(call find,common fs gpu keeper tools tests,*.c)))

# Objects depend on this file, which changes only when the flags do.
flags := $(CC) $(CXX) $(includes) $(warnings) $(code_flags) $(LDFLAGS)
ifneq ($(flags),$(file <$(BUILD)/flags))
.PHONY: $(BUILD)/flags
endif
$(BUILD)/flags:
	$(shell mkdir -p $(@D))$(file >$@,$(flags))

define step
@echo '$(1) $@'
@mkdir -p $(@D)
endef

$(BUILD)/objects/%.c.o: %.c $(BUILD)/flags
	$(call step,CC)
	@$(CC) -std=c11 $(compile)

$(BUILD)/objects/%.cpp.o: %.cpp $(BUILD)/flags
	$(call step,CXX)
	@$(CXX) $(compile)

$(BUILD)/shared/%.c.o: %.c $(BUILD)/flags
	$(call step,CC)
	@$(CC) -std=c11 -fPIC $(compile)

$(BUILD)/fuzzed/%.o: % $(BUILD)/flags
	$(call step,CLANG)
	@clang $(if $(filter %.c,$<),-std=c11) $(fuzz_flags) $(compile) -fno-lto

$(BUILD)/objects/%.tidy: $(BUILD)/objects/%.o .clang-tidy
	$(call step,TIDY)
	@clang-tidy --quiet $* -- -std=c11 $(includes) -fno-caret-diagnostics
	@touch $@

# pip builds the Python module; only lint compiles it here.
$(BUILD)/objects/tools/python/%: private includes += \
	$(patsubst -I%,-isystem %,$(shell pkg-config --cflags python3 2>/dev/null))

with_hdf5 := fs/formats/hdf5 tools/importer tests/doubles/plugin
$(addsuffix /%,$(foreach kind,objects fuzzed shared,$(addprefix $(BUILD)/$(kind)/,$(with_hdf5)))): \
	private includes += $(patsubst -I%,-isystem %,$(shell pkg-config --cflags $(hdf5) 2>/dev/null))

# The assembler includes these, so the compiler's list of dependencies misses them.
$(foreach kind,objects fuzzed,$(call objects,$(kind),gpu/kernels/embedded.c)): $(call find,gpu/kernels,*.*)
$(foreach kind,objects fuzzed,$(call objects,$(kind),tools/viewer/site.c)): $(call find,tools/viewer/page,*.*)
$(BUILD)/objects/tools/cli/programs.c.o: $(addsuffix .stripped,$(carried))
$(BUILD)/objects/tools/cli/programs.c.%: private includes += -DPROGRAMS_FOLDER='"$(BUILD)/programs"'

$(BUILD)/objects/core.a: $(call objects,objects,$(core))
$(BUILD)/fuzzed/core.a: $(call objects,fuzzed,$(core))
$(BUILD)/objects/core.a $(BUILD)/fuzzed/core.a:
	@rm -f $@
	@$(AR) qcs $@ $^

# Each program takes from the archive only what it uses, and so links only the libraries that it needs. A test's
# doubles come before the archive, and stand in for its files.
$(BUILD)/gpufs-faulty: $(call objects,objects,$(wildcard tests/doubles/faulty/*.c))
$(BUILD)/gpufs-yielding: $(call objects,objects,$(wildcard tests/doubles/yielding/*.c))
$(BUILD)/gpufs-mortal: $(call objects,objects,$(wildcard tests/doubles/mortal/*.c))
$(BUILD)/gpufs $(test_servers): $(call objects,objects,$(command)) $(BUILD)/objects/core.a
$(carried): $(BUILD)/programs/%: $(BUILD)/objects/tools/%/main.c.o $(BUILD)/objects/core.a
# Loading the shared libstdc++ would take a third of a short command's time.
$(BUILD)/gpufs $(test_servers): private libraries := -static-libgcc $(patsubst -lstdc++,-l:libstdc++.a,$(libraries))
$(BUILD)/gpufs $(test_servers) $(carried):
	$(call step,LINK)
	@$(CC) $(link) $(filter %.o,$^) $(filter %.a,$^) $(libraries)

$(BUILD)/programs/%.stripped: $(BUILD)/programs/%
	@$(STRIP) --strip-debug -o $@ $<

$(BUILD)/libgpufs.so.0: $(call objects,shared,$(client)) tools/packaging/libgpufs.map
	$(call step,LINK)
	@$(CC) -shared $(link) -Wl,-soname,$(@F),--version-script=$(filter %.map,$^) $(filter %.o,$^) -ldl

$(BUILD)/libgpufs.so: $(BUILD)/libgpufs.so.0
	@ln -sf $(<F) $@

$(BUILD)/libgpufs-exec.so: $(call objects,shared,$(client) $(wildcard tools/preload/*.c)) tools/packaging/libgpufs-exec.map
	$(call step,LINK)
	@$(CC) -shared $(link) -Wl,-soname,$(@F),--version-script=$(filter %.map,$^) $(filter %.o,$^) -ldl

# dlsym() must end in a tail call, and may run before a sanitizer has started. An entry is a store and a jump.
$(call objects,shared,tools/preload/entries.c tools/preload/symbols.c): private code_flags += -O2 -fno-lto -fno-sanitize=all
$(BUILD)/shared/tools/preload/%: private code_flags += -ftls-model=initial-exec

# Like NVIDIA's, the stand-in driver calls its own functions whatever is preloaded.
$(BUILD)/stand-in/libcuda.so.1: private LDFLAGS += -Wl,-soname,libcuda.so.1,-Bsymbolic
$(BUILD)/old-system.so: $(call objects,shared,tests/doubles/preload/old_system.c)
$(BUILD)/plugins/libinverting.so: $(call objects,shared,tests/doubles/plugin/inverting.c)
$(BUILD)/stand-in/libcuda.so.1: $(call objects,shared,$(wildcard tests/doubles/stand_in/*.c))
$(test_libraries):
	$(call step,LINK)
	@$(CC) -shared $(link) $^ -ldl -lm

define link_program
$(call step,LINK)
@$(CC) $(link) -Wl,-rpath,'$$ORIGIN' $^ $(libraries)
endef

$(BUILD)/bench-%: $(BUILD)/objects/tools/bench/%.c.o $(BUILD)/libgpufs.so $(BUILD)/objects/core.a
	$(link_program)

$(BUILD)/test-%: $(BUILD)/objects/tests/programs/%.c.o $(BUILD)/libgpufs.so $(BUILD)/objects/core.a
	$(link_program)

$(BUILD)/fuzz-%: $(BUILD)/fuzzed/tests/fuzz/%.c.o $(BUILD)/fuzzed/core.a
	$(call step,LINK)
	@clang++ -fsanitize=fuzzer,address,undefined $(link) -fno-lto $^ $(libraries)

$(BUILD)/man/gpufs.1: docs/command.md docs/programs.md docs/waiting.md docs/saving.md
$(BUILD)/man/gpufs.7: docs/tree.md docs/commands.md docs/slices.md docs/kernels.md docs/analysis.md docs/views.md docs/formats.md \
	docs/managed.md
$(BUILD)/man/gpufs-mount.conf.5: docs/options.md
$(manual): tools/packaging/man-page
	$(call step,MAN)
	@$< $(@F) $(filter %.md,$^) >$@

$(venv)/ready: tools/setup/lint-requirements.txt
$(BUILD)/torch/ready: tools/setup/torch-requirements.txt
$(venv)/ready $(BUILD)/torch/ready:
	python3 -m venv $(@D)
	$(@D)/bin/pip install -q --disable-pip-version-check -r $<
	@touch $@

# The wheels each have a folder, and a Toolkit has one for all.
$(BUILD)/cuda12/toolkit/ready: tools/setup/cuda12-requirements.txt
	rm -rf $(BUILD)/cuda12
	python3 -m pip install -q --disable-pip-version-check --no-deps --no-compile --target $(@D)/wheels -r $<
	cp -rlf $(@D)/wheels/nvidia/*/include $(@D)/wheels/nvidia/cuda_nvrtc/lib $(@D)
	rm -rf $(@D)/wheels
	@touch $@

-include $(call find,$(addprefix $(BUILD)/,objects shared fuzzed),*.d)
