#include "Runtime/CpuFeatures.h"
#include "Runtime/Once.h"

#include <string_view>

#if defined(__x86_64__)
#include <cpuid.h>
#else
#include <sys/auxv.h>
#endif

/// LLVM's names, each ending in a comma. Only an exported library defines it.
extern "C" const char tirbridge_required_features[]
    __attribute__((weak, visibility("hidden")));

namespace {

/// A bit in one of the words that describe the CPU.
struct Feature {
  std::string_view name;
  int word, bit;
};

#if defined(__x86_64__)

enum Word { k1C, k7B, k7C, k7D, k71A, k71D, kExtendedC, kDerived };

// clang-format off
constexpr Feature kFeatures[] = {
    {"sse3", k1C, 0}, {"ssse3", k1C, 9}, {"fma", k1C, 12}, {"sse4.1", k1C, 19},
    {"sse4.2", k1C, 20}, {"movbe", k1C, 22}, {"popcnt", k1C, 23},
    {"avx", k1C, 28}, {"f16c", k1C, 29},
    {"bmi", k7B, 3}, {"avx2", k7B, 5}, {"bmi2", k7B, 8}, {"avx512f", k7B, 16},
    {"avx512dq", k7B, 17}, {"adx", k7B, 19}, {"avx512ifma", k7B, 21},
    {"avx512cd", k7B, 28}, {"avx512bw", k7B, 30}, {"avx512vl", k7B, 31},
    {"avx512vbmi", k7C, 1}, {"avx512vbmi2", k7C, 6}, {"gfni", k7C, 8},
    {"avx512vnni", k7C, 11}, {"avx512bitalg", k7C, 12},
    {"avx512vpopcntdq", k7C, 14},
    {"avx512vp2intersect", k7D, 8}, {"avx512fp16", k7D, 23},
    {"avxvnni", k71A, 4}, {"avx512bf16", k71A, 5}, {"avxifma", k71A, 23},
    {"avxvnniint8", k71D, 4}, {"avxneconvert", k71D, 5},
    {"avxvnniint16", k71D, 10}, {"avx10.1", k71D, 19},
    {"lzcnt", kExtendedC, 5}, {"sse4a", kExtendedC, 6}, {"xop", kExtendedC, 11},
    {"fma4", kExtendedC, 16}, {"tbm", kExtendedC, 21},
    {"avx10.2", kDerived, 0}, {"egpr", kDerived, 1}, {"ndd", kDerived, 1},
    {"push2pop2", kDerived, 1}, {"ppx", kDerived, 1}, {"ccmp", kDerived, 1}};
// clang-format on

struct Leaf {
  Leaf(unsigned leaf, unsigned subleaf) {
    __get_cpuid_count(leaf, subleaf, &a, &b, &c, &d);
  }
  unsigned a = 0, b = 0, c = 0, d = 0;
};

bool has(const Feature &feature) {
  Leaf basic(1, 0), seventh(7, 0), further(7, 1);
  // Registers are usable only if the operating system saves them.
  unsigned saved = 0;
  if (basic.c >> 27 & 1)
    asm("xgetbv" : "=a"(saved) : "c"(0) : "edx");
  auto startsWith = [&](std::string_view start) {
    return feature.name.substr(0, start.size()) == start;
  };
  unsigned needed = startsWith("avx512") || startsWith("avx10") ? 0xe6
                    : startsWith("avx") || startsWith("f") || startsWith("xop")
                        ? 0x6
                        : 0;
  unsigned hasAvx102 = (further.d >> 19 & 1) && (Leaf(0x24, 0).b & 0xff) >= 2;
  unsigned hasApx = further.d >> 21 & saved >> 19 & 1;
  unsigned words[] = {basic.c,
                      seventh.b,
                      seventh.c,
                      seventh.d,
                      further.a,
                      further.d,
                      Leaf(0x80000001, 0).c,
                      hasAvx102 | hasApx << 1};
  return (saved & needed) == needed && (words[feature.word] >> feature.bit & 1);
}

#else

constexpr Feature kFeatures[] = {
    {"fullfp16", AT_HWCAP, 9}, {"rdm", AT_HWCAP, 12},
    {"sha3", AT_HWCAP, 17},    {"dotprod", AT_HWCAP, 20},
    {"sve", AT_HWCAP, 22},     {"fp16fml", AT_HWCAP, 23},
    {"sve2", AT_HWCAP2, 1},    {"i8mm", AT_HWCAP2, 13},
    {"bf16", AT_HWCAP2, 14},   {"cssc", AT_HWCAP2, 34},
    {"sve2p1", AT_HWCAP2, 36}, {"mops", AT_HWCAP2, 43}};

bool has(const Feature &feature) {
  return getauxval(feature.word) >> feature.bit & 1;
}

#endif

} // namespace

const std::string &tirbridge::listMissingFeatures() {
  return getOnce([] {
    std::string list;
    const char *required = tirbridge_required_features;
    std::string text = std::string(",") + (required ? required : "");
    for (const Feature &feature : kFeatures) {
      std::string name(feature.name);
      if (text.find("," + name + ",") != std::string::npos && !has(feature))
        list += (list.empty() ? "" : ", ") + name;
    }
    return list;
  });
}
