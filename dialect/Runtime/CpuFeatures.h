// Keeps an exported library from running instructions that the CPU lacks.

#ifndef TIR_RUNTIME_CPUFEATURES_H
#define TIR_RUNTIME_CPUFEATURES_H

#include <string>

namespace tirbridge {

/// The features that this library's kernels need and this CPU lacks.
const std::string &listMissingFeatures();

} // namespace tirbridge

#endif // TIR_RUNTIME_CPUFEATURES_H
