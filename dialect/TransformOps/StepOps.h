// The ops `transform.tir.*`, one for each step of a schedule.

#ifndef TIR_TRANSFORMOPS_STEPOPS_H
#define TIR_TRANSFORMOPS_STEPOPS_H

#include "mlir/Dialect/Transform/Interfaces/TransformInterfaces.h"

namespace mlir::tir {

void registerTransformOps(DialectRegistry &registry);

DiagnosedSilenceableFailure applyStep(Operation *step,
                                      transform::TransformResults &results,
                                      transform::TransformState &state);

void getStepEffects(Operation *step,
                    SmallVectorImpl<MemoryEffects::EffectInstance> &effects);

LogicalResult verifyStep(Operation *step);

} // namespace mlir::tir

#endif // TIR_TRANSFORMOPS_STEPOPS_H
