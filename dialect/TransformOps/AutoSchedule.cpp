// Schedules each function by the rules.

#include "TransformOps/Passes.h"
#include "TransformOps/Revision.h"

#include <list>

namespace mlir::tir {
#define GEN_PASS_DEF_AUTOSCHEDULEPASS
#include "TransformOps/Passes.h.inc"

namespace {

struct AutoSchedule : impl::AutoSchedulePassBase<AutoSchedule> {
  using AutoSchedulePassBase::AutoSchedulePassBase;

  FailureOr<DictionaryAttr> getArguments() {
    Builder builder(&getContext());
    NamedAttrList hints, arguments;
    for (StringRef text : sizes) {
      auto [name, range] = text.split('=');
      auto [first, last] = range.split(':');
      int64_t least = 0, most = 0;
      if (name.empty() || first.getAsInteger(10, least) ||
          (range.contains(':') && last.getAsInteger(10, most)))
        return emitError(getOperation().getLoc())
               << "a size is like `n=64` or `n=1:512`, not `" << text << "`";
      hints.set(name, last.empty() ? Attribute(builder.getI64IntegerAttr(least))
                                   : builder.getI64ArrayAttr({least, most}));
    }
    arguments.set("target", builder.getStringAttr(target));
    arguments.set("sizes", hints.getDictionary(&getContext()));
    arguments.set("constants", builder.getStrArrayAttr(SmallVector<StringRef>(
                                   constants.begin(), constants.end())));
    return arguments.getDictionary(&getContext());
  }

  void runOnOperation() override {
    FailureOr<DictionaryAttr> arguments = getArguments();
    if (failed(arguments))
      return signalPassFailure();
    std::list<Revision> revisions;
    for (func::FuncOp function : findFunctions(getOperation())) {
      revisions.emplace_back(function, function->getParentOp(),
                             [](Operation *) { return false; });
      StepRequest request{"auto_schedule", *arguments, {{function}}};
      if (failed(revisions.back()
                     .prepare(request, function.getLoc())
                     .checkAndReport()))
        return signalPassFailure();
    }
    for (Revision &revision : revisions) {
      if (Attribute bits = revision.getField("vector_bits"))
        getOperation()->setAttr(kVectorBitsAttr, bits);
      revision.install([](Value, Value) {}, [](Operation *, Operation *) {});
    }
  }
};

} // namespace
} // namespace mlir::tir
