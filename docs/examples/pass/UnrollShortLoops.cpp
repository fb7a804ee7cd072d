// A pass outside the project, which `tir-opt --load-pass-plugin` runs.

#include "IR/Tir.h"

#include "mlir/Pass/Pass.h"
#include "mlir/Tools/Plugins/PassPlugin.h"

using namespace mlir;

namespace {

struct UnrollShortLoops : PassWrapper<UnrollShortLoops, OperationPass<>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(UnrollShortLoops)

  StringRef getArgument() const override { return "unroll-short-loops"; }

  void runOnOperation() override {
    getOperation()->walk([](tir::ForOp loop) {
      std::optional<APInt> count = loop.getStaticTripCount();
      if (loop.getKind() == tir::ForKind::Serial && count && count->ule(8))
        loop.setKind(tir::ForKind::Unrolled);
    });
  }
};

} // namespace

extern "C" PassPluginLibraryInfo mlirGetPassPluginInfo() {
  return {MLIR_PLUGIN_API_VERSION, "UnrollShortLoops", "1",
          [] { PassRegistration<UnrollShortLoops>(); }};
}
