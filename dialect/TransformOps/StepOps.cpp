// Registers the ops that `declare.py` has written.

#include "TransformOps/StepOps.h"
#include "IR/Tir.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Transform/IR/TransformDialect.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

#define GET_OP_CLASSES
#include "TransformOps/StepOps.h.inc"

#define GET_OP_CLASSES
#include "TransformOps/StepOps.cpp.inc"

using namespace mlir;

namespace {

struct StepExtension : transform::TransformDialectExtension<StepExtension> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(StepExtension)
  using Base::Base;

  void init() {
    declareGeneratedDialect<math::MathDialect>();
    declareGeneratedDialect<memref::MemRefDialect>();
    declareGeneratedDialect<scf::SCFDialect>();
    declareGeneratedDialect<tir::TirDialect>();
    declareGeneratedDialect<vector::VectorDialect>();
    registerTransformOps<
#define GET_OP_LIST
#include "TransformOps/StepOps.cpp.inc"
        >();
  }
};

} // namespace

void tir::registerTransformOps(DialectRegistry &registry) {
  registry.addExtensions<StepExtension>();
}
