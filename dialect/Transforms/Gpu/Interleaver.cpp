#include "Transforms/Gpu/Interleaver.h"

using namespace mlir;
using namespace mlir::tir;

VarianceAnalysis tir::getLaneDependents(ForOp loop,
                                        function_ref<bool(Value)> isPrivate) {
  SetVector<Value> seeds;
  seeds.insert(loop.getInductionVar());
  while (true) {
    VarianceAnalysis varying(loop, seeds.getArrayRef(), isPrivate);
    size_t before = seeds.size();
    loop.walk([&](Operation *whole) {
      if (whole->getNumRegions() == 0 || isa<ForOp, scf::IfOp>(whole) ||
          !varying.reaches(whole))
        return;
      whole->walk([&](Operation *op) {
        for (auto [buffer, isWrite] : getEffects(op))
          if (isWrite && isPrivate(buffer))
            seeds.insert(buffer);
      });
    });
    if (seeds.size() == before)
      return varying;
  }
}

Interleaver::Interleaver(OpBuilder &builder, ForOp loop, int64_t count,
                         const VarianceAnalysis &varying)
    : builder(builder), varying(varying), lanes(count) {
  for (auto [at, lane] : llvm::enumerate(lanes))
    lane.map(loop.getInductionVar(),
             arith::ConstantIndexOp::create(builder, loop.getLoc(), at));
}

void Interleaver::repeat(Operation &op) {
  for (IRMapping &lane : lanes)
    builder.clone(op, lane);
}

void Interleaver::share(ValueRange originals, ValueRange copies) {
  for (IRMapping &lane : lanes)
    lane.map(originals, copies);
}

void Interleaver::emitBlock(Block &block) {
  auto varies = [&](Value value) { return varying.contains(value); };
  for (Operation &op : block) {
    if (op.hasTrait<OpTrait::IsTerminator>())
      continue;
    auto branch = dyn_cast<scf::IfOp>(op);
    if (!varying.reaches(&op) && llvm::none_of(op.getResults(), varies))
      share(op.getResults(), builder.clone(op, lanes.front())->getResults());
    else if (branch && !varying.controls(branch))
      emitBranch(branch, lanes.front().lookupOrDefault(branch.getCondition()),
                 /*isExact=*/true);
    else if (isa<ForOp>(op) && !varying.controls(&op))
      emitLoop(cast<ForOp>(op));
    else if (!emitTogether(op))
      repeat(op);
  }
}

void Interleaver::emitLoop(ForOp loop) {
  Operation *copy = builder.cloneWithoutRegions(*loop, lanes.front());
  OpBuilder::InsertionGuard guard(builder);
  Value variable = loop.getInductionVar();
  share(variable, builder
                      .createBlock(&copy->getRegion(0), {}, variable.getType(),
                                   variable.getLoc())
                      ->getArguments());
  emitBlock(*loop.getBody());
}

void Interleaver::emitBranch(scf::IfOp branch, Value condition, bool isExact) {
  Location loc = branch.getLoc();
  SmallVector<Type> types;
  for (size_t lane = 0; lane < lanes.size(); ++lane)
    llvm::append_range(types, branch.getResultTypes());
  auto copy = scf::IfOp::create(builder, loc, types, condition,
                                /*addThenBlock=*/false, /*addElseBlock=*/false);
  auto yield = [&](ValueRange originals) {
    SmallVector<Value> values;
    for (IRMapping &lane : lanes)
      for (Value original : originals)
        values.push_back(lane.lookupOrDefault(original));
    scf::YieldOp::create(builder, loc, values);
  };

  OpBuilder::InsertionGuard guard(builder);
  // A clone drops the block arguments that are mapped, as those of inner loops
  // will be.
  SmallVector<IRMapping, 0> before =
      isExact ? SmallVector<IRMapping, 0>() : lanes;
  builder.createBlock(&copy.getThenRegion());
  emitBlock(*branch.thenBlock());
  yield(branch.thenYield().getOperands());
  if (!isExact) {
    lanes = std::move(before);
    builder.createBlock(&copy.getElseRegion());
    repeat(*branch);
    yield(branch.getResults());
  } else if (branch.elseBlock()) {
    builder.createBlock(&copy.getElseRegion());
    emitBlock(*branch.elseBlock());
    yield(branch.elseYield().getOperands());
  }
  for (auto [at, lane] : llvm::enumerate(lanes))
    lane.map(branch.getResults(),
             copy.getResults().slice(at * branch.getNumResults(),
                                     branch.getNumResults()));
}
