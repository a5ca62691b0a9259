// The box formats that the ops take as integers.
#pragma once

#include "bindings/tensors.h"
#include "common/box.h"

namespace pydet {

inline BoxFormat checked_format(int64_t format) {
  if (format < 0 || format > int(BoxFormat::Cxcywhr)) refuse("format must be from 0 to 3, got ", format);
  return BoxFormat(format);
}

inline int64_t numbers_in(BoxFormat format) { return format == BoxFormat::Cxcywhr ? 5 : 4; }

}  // namespace pydet
