#include "Runtime/Runtime.h"

#include <cstdarg>
#include <cstdio>

void tirbridge_print(const char *format, ...) {
  va_list values;
  va_start(values, format);
  std::vprintf(format, values);
  va_end(values);
  std::fflush(stdout);
}
