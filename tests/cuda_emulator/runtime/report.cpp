#include "runtime/report.h"

#include <dlfcn.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <unordered_set>

#include "runtime/scheduler.h"

namespace emulator {
namespace {

struct Location {
  const char* library;
  std::string offset;
};

Location locate(const void* code) {
  Dl_info info{};
  dladdr(code, &info);
  return {info.dli_fname, format("%tx", static_cast<const char*>(code) - static_cast<char*>(info.dli_fbase))};
}

void print_source_line(const char* title, const void* code) {
  std::fprintf(stderr, "%s: ", title);
  const Location location = locate(code);
  const char* command[] = {"addr2line", "-Cfips", "-e", location.library, location.offset.c_str(), nullptr};
  posix_spawn_file_actions_t to_stderr;
  posix_spawn_file_actions_init(&to_stderr);
  posix_spawn_file_actions_adddup2(&to_stderr, STDERR_FILENO, STDOUT_FILENO);
  pid_t child;
  if (posix_spawnp(&child, command[0], &to_stderr, nullptr, const_cast<char**>(command), environ) == 0) {
    waitpid(child, nullptr, 0);
  }
  posix_spawn_file_actions_destroy(&to_stderr);
}

}  // namespace

void fail(const std::string& message) {
  std::fprintf(stderr, "\ncuda emulator: %s\n", message.c_str());
  std::abort();
}

void fail_in_kernel(const std::string& message, std::initializer_list<const void*> code) {
  std::fprintf(stderr, "\ncuda emulator: %s\nin thread %d of block (%u, %u, %u)\n", message.c_str(),
               running_thread, blockIdx.x, blockIdx.y, blockIdx.z);
  print_source_line("kernel", running_kernel);
  for (const void* address : code) print_source_line("access", address);
  std::abort();
}

void log_kernel(const void* address) {
  static const char* const path = std::getenv("EMULATOR_KERNEL_LOG");
  static std::unordered_set<const void*> logged;
  if (path != nullptr && logged.insert(address).second) {
    std::ofstream(path, std::ios::app) << locate(address).offset << '\n';
  }
}

}  // namespace emulator
