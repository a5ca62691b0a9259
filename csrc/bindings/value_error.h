// Raises Python's ValueError, for which torch's stable ABI has no call.
#pragma once

#include <cxxabi.h>
#include <dlfcn.h>

#include <cstdint>
#include <stdexcept>
#include <string>

namespace pydet {

// Up to torch 2.14 std::invalid_argument becomes a ValueError. Later only c10::ValueError does. That class is
// no part of the stable ABI, so it is looked up by name, and only torch's own code touches its members.
[[noreturn]] inline void throw_value_error(const std::string& message) {
  struct SourceLocation {
    const char *function, *file;
    uint32_t line;
  };
  constexpr size_t kMoreThanItsSize = 4096;
  const char* const constructor_name =
      "_ZN3c1010ValueErrorC1ENS_14SourceLocationE"
#ifdef _LIBCPP_VERSION
      "NSt3__112basic_stringIcNS2_11char_traitsIcEENS2_9allocatorIcEEEE";
#else
      "NSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE";
#endif
  void* const constructor = dlsym(RTLD_DEFAULT, constructor_name);
  void* const type = dlsym(RTLD_DEFAULT, "_ZTIN3c1010ValueErrorE");
  if (!constructor || !type) throw std::invalid_argument(message);

  void* const error = abi::__cxa_allocate_exception(kMoreThanItsSize);
  reinterpret_cast<void (*)(void*, SourceLocation, std::string)>(constructor)(
      error, {__func__, __FILE__, __LINE__}, message);
  abi::__cxa_throw(error, static_cast<std::type_info*>(type),
                   [](void* thrown) { static_cast<std::exception*>(thrown)->~exception(); });
}

}  // namespace pydet
