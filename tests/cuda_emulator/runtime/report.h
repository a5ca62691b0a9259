// What the emulator tells the outside: faults, which end the process, and the kernels that ran.
#pragma once

#include <cstdio>
#include <initializer_list>
#include <string>

namespace emulator {

template <typename... Values>
std::string format(const char* pattern, Values... values) {
  char text[1024];
  std::snprintf(text, sizeof text, pattern, values...);
  return text;
}

[[noreturn]] void fail(const std::string& message);

// Also names the running thread and kernel, and the source line of each address in `code`.
[[noreturn]] void fail_in_kernel(const std::string& message, std::initializer_list<const void*> code = {});

// Appends each new kernel's offset in this library to the file that EMULATOR_KERNEL_LOG names, if it is set.
void log_kernel(const void* address);

}  // namespace emulator
