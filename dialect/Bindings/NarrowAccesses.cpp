#include "Bindings/NarrowAccesses.h"

#include "llvm/Analysis/TargetFolder.h"
#include "llvm/Analysis/TargetTransformInfo.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/IntrinsicInst.h"
#include "llvm/Transforms/Utils/BasicBlockUtils.h"

static bool holdsBFloats(const llvm::Value *value) {
  return value->getType()->getScalarType()->isBFloatTy();
}

static llvm::Type *withoutBFloats(const llvm::Value *value) {
  llvm::Type *type = value->getType();
  return holdsBFloats(value)
             ? type->getWithNewType(llvm::Type::getInt16Ty(type->getContext()))
             : type;
}

static bool isMaskedAccess(llvm::Instruction &step) {
  auto *call = llvm::dyn_cast<llvm::IntrinsicInst>(&step);
  return call &&
         llvm::is_contained(
             {llvm::Intrinsic::masked_load, llvm::Intrinsic::masked_store,
              llvm::Intrinsic::masked_gather, llvm::Intrinsic::masked_scatter},
             call->getIntrinsicID());
}

static bool onlyMovesBFloats(llvm::Instruction &step) {
  return (holdsBFloats(&step) ||
          llvm::any_of(step.operand_values(), holdsBFloats)) &&
         (isMaskedAccess(step) ||
          llvm::isa<llvm::LoadInst, llvm::StoreInst, llvm::SelectInst,
                    llvm::PHINode, llvm::FreezeInst, llvm::ShuffleVectorInst,
                    llvm::InsertElementInst, llvm::ExtractElementInst>(step));
}

/// Back ends would widen each `bfloat` that they move to a `float`, and call a
/// function to round it back.
static void moveBFloatsAsBits(llvm::Function &function) {
  llvm::SmallVector<llvm::Instruction *> moves;
  for (llvm::Instruction &step : llvm::instructions(function))
    if (onlyMovesBFloats(step))
      moves.push_back(&step);
  for (llvm::Instruction *step : moves) {
    llvm::IRBuilder<> builder(step);
    auto *merge = llvm::dyn_cast<llvm::PHINode>(step);
    llvm::Instruction *moved = step->clone();
    for (llvm::Use &use : moved->operands()) {
      // A block that comes twice must bring one value.
      llvm::BasicBlock *from =
          merge ? merge->getIncomingBlock(use.getOperandNo()) : nullptr;
      if (from)
        builder.SetInsertPoint(from->getTerminator());
      if (from && merge->getBasicBlockIndex(from) < int(use.getOperandNo()))
        use.set(moved->getOperand(merge->getBasicBlockIndex(from)));
      else
        use.set(builder.CreateBitCast(use, withoutBFloats(use)));
    }
    builder.SetInsertPoint(step);
    if (auto *call = llvm::dyn_cast<llvm::IntrinsicInst>(moved)) {
      llvm::SmallVector<llvm::Value *> arguments(call->args());
      moved = builder.CreateIntrinsic(withoutBFloats(step),
                                      call->getIntrinsicID(), arguments);
      call->deleteValue();
    } else {
      moved->mutateType(withoutBFloats(step));
      moved->insertBefore(step->getIterator());
      // Fast-math flags do not apply to integers.
      moved->clearSubclassOptionalData();
    }
    if (merge)
      builder.SetInsertPoint(merge->getParent()->getFirstInsertionPt());
    if (holdsBFloats(step))
      step->replaceAllUsesWith(builder.CreateBitCast(moved, step->getType()));
    step->eraseFromParent();
  }

  // Or a value would cross from one block to another as `bfloat`.
  for (llvm::Instruction &step : llvm::instructions(function))
    if (llvm::isa<llvm::BitCastInst>(step))
      while (auto *inner =
                 llvm::dyn_cast<llvm::BitCastInst>(step.getOperand(0)))
        step.setOperand(0, inner->getOperand(0));
}

namespace {

/// A masked load or store of narrow elements on a CPU that masks only words of
/// 32 bits, as AVX2 does. LLVM would branch around each element. Here the whole
/// words go at once, and a loop takes the few elements that are left.
class AccessByWords {
public:
  explicit AccessByWords(llvm::IntrinsicInst &call)
      : call(call),
        builder(call.getContext(), llvm::TargetFolder(call.getDataLayout())),
        isStore(call.getIntrinsicID() == llvm::Intrinsic::masked_store),
        data(call.getArgOperand(isStore ? 0 : 2)),
        address(call.getArgOperand(isStore)),
        mask(call.getArgOperand(1 + isStore)),
        type(llvm::VectorType::getInteger(
            llvm::cast<llvm::VectorType>(data->getType()))) {}

  void run(const llvm::TargetTransformInfo &target) {
    uint64_t bits = type->getPrimitiveSizeInBits().getFixedValue();
    if (!llvm::is_contained({8U, 16U}, type->getScalarSizeInBits()) ||
        bits < 64 || bits > 512 || !llvm::isPowerOf2_64(bits))
      return;
    auto *words = llvm::FixedVectorType::get(builder.getInt32Ty(), bits / 32);
    if (target.isLegalMaskedLoad(type, {}, 0) ||
        !target.isLegalMaskedLoad(words, {}, 0))
      return;

    builder.SetInsertPoint(&call);
    llvm::Value *isWhole = builder.CreateICmpEQ(
        builder.CreateBitCast(builder.CreateSExt(mask, type), words),
        llvm::Constant::getAllOnesValue(words));
    llvm::Value *done = builder.CreateIsNeg(
        builder.CreateBitCast(builder.CreateSExt(isWhole, words), type));
    llvm::Value *value = access(builder.CreateBitCast(data, words), isWhole);
    value = builder.CreateBitCast(value, type);
    llvm::Value *rest = builder.CreateXor(mask, done);
    value = llvm::isa<llvm::Constant>(rest) ? access(value, rest)
                                            : accessEach(value, rest);
    if (!isStore)
      call.replaceAllUsesWith(builder.CreateBitCast(value, call.getType()));
    call.eraseFromParent();
  }

private:
  /// Returns `value`, with what has been loaded into it.
  llvm::Value *access(llvm::Value *value, llvm::Value *lanes) {
    if (!isStore)
      return builder.CreateMaskedLoad(value->getType(), address, {}, lanes,
                                      value);
    builder.CreateMaskedStore(value, address, {}, lanes);
    return value;
  }

  llvm::Value *accessEach(llvm::Value *value, llvm::Value *lanes) {
    llvm::ElementCount count = type->getElementCount();
    llvm::Value *bits =
        builder.CreateBitCast(lanes, builder.getIntNTy(count.getFixedValue()));
    llvm::BasicBlock *head = call.getParent();
    llvm::Instruction *end = llvm::SplitBlockAndInsertIfThen(
        builder.CreateIsNotNull(bits), call.getIterator(), false);
    llvm::BasicBlock *loop = end->getParent(), *tail = call.getParent();
    end->eraseFromParent();
    builder.SetInsertPoint(loop);
    llvm::PHINode *left = builder.CreatePHI(bits->getType(), 2);
    llvm::PHINode *old = builder.CreatePHI(type, 2);
    llvm::Value *lane = builder.CreateBinaryIntrinsic(llvm::Intrinsic::cttz,
                                                      left, builder.getTrue());
    lane = builder.CreateZExt(lane, builder.getInt64Ty());
    llvm::Type *element = type->getElementType();
    llvm::Value *place = builder.CreateGEP(element, address, lane);
    llvm::Value *next = value;
    if (isStore) {
      builder.CreateAlignedStore(builder.CreateExtractElement(value, lane),
                                 place, llvm::Align());
    } else {
      llvm::Value *isOwn = builder.CreateICmpEQ(
          builder.CreateStepVector(type),
          builder.CreateVectorSplat(count, builder.CreateTrunc(lane, element)));
      llvm::Value *loaded =
          builder.CreateAlignedLoad(element, place, llvm::Align());
      next = builder.CreateSelect(
          isOwn, builder.CreateVectorSplat(count, loaded), old);
    }
    llvm::Value *fewer = builder.CreateAnd(
        left,
        builder.CreateSub(left, llvm::ConstantInt::get(left->getType(), 1)));
    builder.CreateCondBr(builder.CreateIsNotNull(fewer), loop, tail);
    left->addIncoming(bits, head);
    left->addIncoming(fewer, loop);
    builder.SetInsertPoint(&call);
    llvm::PHINode *result = builder.CreatePHI(type, 2);
    for (llvm::PHINode *merge : {old, result}) {
      merge->addIncoming(value, head);
      merge->addIncoming(next, loop);
    }
    return result;
  }

  llvm::IntrinsicInst &call;
  llvm::IRBuilder<llvm::TargetFolder> builder;
  bool isStore;
  llvm::Value *data, *address, *mask;
  llvm::VectorType *type;
};

} // namespace

void tirbridge::lowerNarrowAccesses(llvm::Function &function,
                                    const llvm::TargetMachine &machine) {
  if (function.isDeclaration())
    return;
  llvm::SmallVector<llvm::IntrinsicInst *> masked;
  for (llvm::Instruction &step : llvm::instructions(function)) {
    auto *call = llvm::dyn_cast<llvm::IntrinsicInst>(&step);
    llvm::Intrinsic::ID id = call ? call->getIntrinsicID() : 0;
    if (id != llvm::Intrinsic::masked_load &&
        id != llvm::Intrinsic::masked_store)
      continue;
    llvm::Type *type =
        call->getArgOperand(id == llvm::Intrinsic::masked_load ? 2 : 0)
            ->getType();
    if (!type->isScalableTy() && !type->isPtrOrPtrVectorTy())
      masked.push_back(call);
  }
  llvm::TargetTransformInfo target = machine.getTargetTransformInfo(function);
  for (llvm::IntrinsicInst *call : masked)
    AccessByWords(*call).run(target);
  moveBFloatsAsBits(function);
}
