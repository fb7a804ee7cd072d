#include "Conversion/TirToGPU/KernelMemory.h"
#include "Analysis/Buffers.h"
#include "Conversion/Passes.h"
#include "Transforms/Gpu/Passes.h"
#include "Transforms/Gpu/TileLayout.h"

using namespace mlir;
using namespace mlir::tir;

constexpr uint64_t kMostStaticSharedBytes = 48 << 10;
constexpr uint64_t kMostLocalBytes = 512 << 10;
constexpr uint64_t kMostDeviceBytes = uint64_t(1) << 47;

/// The static part of the size of `alloc`, at most 2^56.
static uint64_t getStaticBytes(AllocOp alloc) {
  uint64_t bytes = getElementBytes(alloc.getType());
  for (int64_t size : alloc.getType().getShape())
    if (ShapedType::isStatic(size))
      bytes = llvm::SaturatingMultiply<uint64_t>(bytes, size);
  return std::min(bytes, uint64_t(1) << 56);
}

/// An instruction that takes the address of a shared buffer needs more.
static int64_t getSharedAlignment(AllocOp alloc) {
  if (llvm::none_of(alloc->getUsers(),
                    llvm::IsaPred<memref::ExtractAlignedPointerAsIndexOp>))
    return kVectorBytes;
  return std::max(getSwizzle(alloc) * kSwizzleRows, kBoxAlignment);
}

static uint64_t getTotalBytes(ArrayRef<AllocOp> allocs) {
  uint64_t total = 0;
  for (AllocOp alloc : allocs)
    if (alloc.getSizes().empty())
      total = llvm::SaturatingAdd<uint64_t>(
          total,
          llvm::alignTo(getStaticBytes(alloc),
                        isShared(alloc) ? getSharedAlignment(alloc) : 1));
  return total;
}

static LogicalResult checkTotal(ArrayRef<AllocOp> allocs, uint64_t total,
                                uint64_t limit, StringRef memory,
                                const Twine &owner) {
  if (total <= limit)
    return success();
  AllocOp largest = *llvm::max_element(allocs, [](AllocOp lhs, AllocOp rhs) {
    return getStaticBytes(lhs) < getStaticBytes(rhs);
  });
  return emitError(largest.getLoc())
         << "the kernel needs " << total << " bytes of " << memory
         << " memory, " << getStaticBytes(largest) << " of them for `"
         << largest.getBufferName() << "`, but " << owner << " has at most "
         << limit;
}

static NamedAttrList getLabels(AllocOp alloc) {
  NamedAttrList labels;
  labels.append(kNameAttr, alloc.getBufferNameAttr());
  if (Attribute shape = alloc->getAttr(kShapeAttr))
    labels.append(kShapeAttr, shape);
  return labels;
}

static void replaceKeepingName(RewriterBase &rewriter, AllocOp alloc,
                               Operation *replacement) {
  replacement->setDiscardableAttrs(getLabels(alloc));
  rewriter.replaceOp(alloc, replacement->getResult(0));
}

/// The first aligned offset after `alloc`, which starts at `offset`.
static Value emitEnd(OpBuilder &builder, AllocOp alloc, Value offset,
                     const IRMapping &values) {
  Location loc = alloc.getLoc();
  auto constant = [&](int64_t number) -> Value {
    return arith::ConstantIndexOp::create(builder, loc, number);
  };
  Value bytes = constant(getStaticBytes(alloc));
  int64_t alignment = getSharedAlignment(alloc);
  for (Value size : alloc.getSizes())
    bytes = builder.createOrFold<arith::MulIOp>(loc, bytes,
                                                values.lookupOrDefault(size));
  bytes =
      builder.createOrFold<arith::AddIOp>(loc, bytes, constant(alignment - 1));
  bytes = builder.createOrFold<arith::AndIOp>(loc, bytes, constant(-alignment));
  return builder.createOrFold<arith::AddIOp>(loc, offset, bytes);
}

/// Lays `allocs` out in dynamic shared memory, and gives its size on the host.
static Value carve(RewriterBase &rewriter, ArrayRef<AllocOp> allocs,
                   const IRMapping &hostValues, Attribute space) {
  Location loc = AllocOp(allocs.front()).getLoc();
  Value total = arith::ConstantIndexOp::create(rewriter, loc, 0);
  for (AllocOp alloc : allocs)
    total = emitEnd(rewriter, alloc, total, hostValues);
  // A size that wrapped around would pass the check at launch.
  total = rewriter.createOrFold<arith::MinUIOp>(
      loc, total, arith::ConstantIndexOp::create(rewriter, loc, INT32_MAX));
  total = rewriter.createOrFold<arith::IndexCastOp>(loc, rewriter.getI32Type(),
                                                    total);

  OpBuilder::InsertionGuard guard(rewriter);
  rewriter.setInsertionPoint(allocs.front());
  Value memory = gpu::DynamicSharedMemoryOp::create(
      rewriter, loc,
      MemRefType::get({ShapedType::kDynamic}, rewriter.getI8Type(), AffineMap(),
                      space));
  Value offset = arith::ConstantIndexOp::create(rewriter, loc, 0);
  for (AllocOp alloc : allocs) {
    rewriter.setInsertionPoint(alloc);
    auto view =
        memref::ViewOp::create(rewriter, alloc.getLoc(), alloc.getType(),
                               memory, offset, alloc.getSizes());
    offset = emitEnd(rewriter, alloc, offset, IRMapping());
    replaceKeepingName(rewriter, alloc, view);
  }
  return total;
}

FailureOr<Value> tir::lowerKernelScratch(RewriterBase &rewriter,
                                         gpu::GPUFuncOp kernel,
                                         const IRMapping &hostValues,
                                         StringRef arch,
                                         int64_t mostSharedBytes) {
  SmallVector<AllocOp> shared, local;
  WalkResult sorted = kernel.walk([&](AllocOp alloc) -> WalkResult {
    bool isShared = getMemory(alloc) == Memory::Shared;
    (isShared ? shared : local).push_back(alloc);
    if (isShared ? alloc->getBlock() == &kernel.front() &&
                       llvm::all_of(alloc.getSizes(),
                                    [&](Value size) {
                                      return hostValues.contains(size);
                                    })
                 : alloc.getSizes().empty())
      return WalkResult::advance();
    return emitError(alloc.getLoc())
           << "the size of `" << alloc.getBufferName()
           << "` must be known before its kernel starts";
  });
  uint64_t sharedBytes = getTotalBytes(shared);
  if (sorted.wasInterrupted() ||
      failed(checkTotal(shared, sharedBytes, mostSharedBytes, "shared",
                        "a thread block on " + arch)) ||
      failed(checkTotal(local, getTotalBytes(local), kMostLocalBytes, "local",
                        "a thread")))
    return failure();

  for (AllocOp alloc : local) {
    OpBuilder::InsertionGuard guard(rewriter);
    rewriter.setInsertionPointToStart(&kernel.front());
    setMemorySpace(alloc, nullptr);
    replaceKeepingName(
        rewriter, alloc,
        memref::AllocaOp::create(rewriter, alloc.getLoc(), alloc.getType()));
  }

  auto space = rewriter.getAttr<gpu::AddressSpaceAttr>(
      gpu::GPUDialect::getWorkgroupAddressSpace());
  // With the most aligned first, each ends where the next may start.
  llvm::stable_sort(shared, [](AllocOp lhs, AllocOp rhs) {
    return getSharedAlignment(lhs) > getSharedAlignment(rhs);
  });
  bool isAddressed = false;
  for (AllocOp alloc : llvm::reverse(shared))
    if (getSharedAlignment(alloc) > kVectorBytes) {
      rewriter.moveOpBefore(alloc, &kernel.front().front());
      isAddressed = true;
    }
  SmallVector<AllocOp> dynamic;
  SmallVector<Attribute> labels;
  for (AllocOp alloc : shared) {
    bool isDynamic = isAddressed || sharedBytes > kMostStaticSharedBytes ||
                     getScope(alloc) == "shared.dyn" ||
                     !alloc.getSizes().empty();
    setMemorySpace(alloc, space);
    if (isDynamic) {
      dynamic.push_back(alloc);
      continue;
    }
    NamedAttrList own = getLabels(alloc);
    own.append("llvm.align", rewriter.getI64IntegerAttr(kVectorBytes));
    labels.push_back(own.getDictionary(kernel.getContext()));
    rewriter.replaceOp(
        alloc, kernel.addWorkgroupAttribution(alloc.getType(), alloc.getLoc()));
  }
  if (!labels.empty())
    kernel.setWorkgroupAttribAttrsAttr(rewriter.getArrayAttr(labels));
  return dynamic.empty() ? Value()
                         : carve(rewriter, dynamic, hostValues, space);
}

/// The last op in `block` that uses `buffer` or a view of it. Null if it is
/// used outside the block.
static Operation *getLastUse(Block *block, Value buffer, Operation *last) {
  for (Operation *user : buffer.getUsers()) {
    Operation *use = block->findAncestorOpInBlock(*user);
    if (!last || !use || user->hasTrait<OpTrait::IsTerminator>())
      return nullptr;
    last = last->isBeforeInBlock(use) ? use : last;
    for (Value result : user->getResults())
      if (isa<BaseMemRefType>(result.getType()) || isa<TensorMapOp>(user))
        last = getLastUse(block, result, last);
  }
  return last;
}

static void eraseWithUsers(RewriterBase &rewriter, Operation *op) {
  while (!op->use_empty())
    eraseWithUsers(rewriter, *op->user_begin());
  rewriter.eraseOp(op);
}

static bool isOnlyViewed(Operation *op) {
  return llvm::all_of(op->getUsers(), [](Operation *user) {
    return isa<ViewLikeOpInterface>(user) && isOnlyViewed(user);
  });
}

static Value copyToDevice(RewriterBase &rewriter, func::FuncOp function,
                          memref::GetGlobalOp read) {
  Location loc = read.getLoc();
  rewriter.setInsertionPointToStart(&function.front());
  Value source = rewriter.clone(*read)->getResult(0);
  auto alloc = gpu::AllocOp::create(rewriter, loc, read.getType(), Type(),
                                    ValueRange(), ValueRange(), ValueRange());
  alloc->setAttr(kNameAttr, read.getNameAttr().getAttr());
  Value memory = alloc.getMemref();
  gpu::MemcpyOp::create(rewriter, loc, Type(), ValueRange(), memory, source)
      ->setAttr(kConstantCopyAttr, rewriter.getUnitAttr());
  function.walk([&](func::ReturnOp end) {
    rewriter.setInsertionPoint(end);
    gpu::DeallocOp::create(rewriter, loc, Type(), ValueRange(), memory);
  });
  return memory;
}

LogicalResult tir::copyGlobalsToDevice(RewriterBase &rewriter,
                                       ModuleOp module) {
  SmallVector<memref::GetGlobalOp> reads;
  for (auto function : module.getOps<func::FuncOp>())
    function.walk([&](memref::GetGlobalOp read) { reads.push_back(read); });
  SymbolTable symbols(module);
  DenseMap<std::pair<Operation *, Operation *>, Value> copies;
  for (memref::GetGlobalOp read : reads) {
    auto global = symbols.lookup<memref::GlobalOp>(read.getName());
    bool isDefined =
        global && !global.isExternal() && !global.isUninitialized();
    if (!isDefined || mayBeWritten(read))
      return emitError(read.getLoc())
             << "the global `" << read.getName() << "` "
             << (isDefined ? "may be written" : "has no value")
             << ", but a GPU gets only a copy of a constant; pass it as a "
                "parameter";
    auto function = read->getParentOfType<func::FuncOp>();
    Value &copy = copies[{function, global}];
    if (!copy)
      copy = copyToDevice(rewriter, function, read);
    rewriter.replaceOp(read, copy);
  }
  return success();
}

LogicalResult tir::lowerHostScratch(RewriterBase &rewriter, AllocOp alloc) {
  if (isOnlyViewed(alloc)) {
    eraseWithUsers(rewriter, alloc);
    return success();
  }
  Location loc = alloc.getLoc();
  if (getMemory(alloc) != Memory::Global)
    return emitError(loc) << "`" << alloc.getBufferName() << "` is "
                          << getScope(alloc)
                          << " memory, which only a kernel can use";
  if (getStaticBytes(alloc) > kMostDeviceBytes)
    return emitError(loc) << "`" << alloc.getBufferName()
                          << "` is larger than the limit of 2^47 bytes";

  // One allocation serves all iterations of the loops around it.
  Operation *place = nullptr;
  for (Operation *up = alloc->getParentOp();
       isa<ForOp, scf::IfOp>(up) &&
       llvm::all_of(alloc.getSizes(),
                    [&](Value size) { return isDefinedOutside(size, up); });
       up = up->getParentOp())
    place = isa<ForOp>(up) ? up : place;
  if (place)
    rewriter.moveOpBefore(alloc, place);
  Operation *last = getLastUse(alloc->getBlock(), alloc, alloc);
  if (!last)
    return emitError(loc) << "`" << alloc.getBufferName()
                          << "` outlives the block that allocates it";

  rewriter.setInsertionPoint(alloc);
  Value zero = arith::ConstantIndexOp::create(rewriter, loc, 0);
  SmallVector<Value> sizes;
  for (Value size : alloc.getSizes())
    sizes.push_back(arith::MaxSIOp::create(rewriter, loc, size, zero));
  auto memory = gpu::AllocOp::create(rewriter, loc, alloc.getType(), Type(),
                                     ValueRange(), sizes, ValueRange());
  rewriter.setInsertionPointAfter(last);
  gpu::DeallocOp::create(rewriter, loc, Type(), ValueRange(),
                         memory.getMemref());
  replaceKeepingName(rewriter, alloc, memory);
  return success();
}
