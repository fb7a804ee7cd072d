#include "Bindings/TileRegisters.h"

#include "llvm/ADT/MapVector.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/IntrinsicInst.h"
#include "llvm/IR/IntrinsicsX86.h"
#include "llvm/IR/PatternMatch.h"

namespace {

constexpr uint64_t kTileRows = 16, kTileRowBytes = 64;

bool callsIntrinsic(llvm::Value *value, llvm::Intrinsic::ID id) {
  auto *call = llvm::dyn_cast<llvm::IntrinsicInst>(value);
  return call && call->getIntrinsicID() == id;
}

bool multipliesWholeTiles(llvm::Instruction &step) {
  using namespace llvm::PatternMatch;
  auto *call = llvm::dyn_cast<llvm::IntrinsicInst>(&step);
  return call && call->getType()->isX86_AMXTy() && call->arg_size() == 6 &&
         match(call->getArgOperand(0), m_SpecificInt(kTileRows)) &&
         match(call->getArgOperand(1), m_SpecificInt(kTileRowBytes)) &&
         match(call->getArgOperand(2), m_SpecificInt(kTileRowBytes));
}

/// LLVM takes a product of tiles to write memory, and so loads each operand
/// again for each product.
void shareTileLoads(llvm::BasicBlock &block) {
  llvm::DenseMap<std::pair<llvm::Value *, llvm::Type *>, llvm::Value *> loaded;
  for (llvm::Instruction &step : llvm::make_early_inc_range(block)) {
    if (auto *load = llvm::dyn_cast<llvm::LoadInst>(&step);
        load && load->isSimple()) {
      auto [known, isNew] = loaded.try_emplace(
          {load->getPointerOperand(), load->getType()}, load);
      if (!isNew) {
        load->replaceAllUsesWith(known->second);
        load->eraseFromParent();
      }
    } else if (step.mayWriteToMemory() && !multipliesWholeTiles(step)) {
      loaded.clear();
    }
  }
}

class TileRewriter {
public:
  explicit TileRewriter(llvm::Function &function) : function(function) {}

  void run(llvm::ArrayRef<llvm::Instruction *> toTiles,
           llvm::ArrayRef<llvm::Instruction *> toVectors) {
    for (llvm::Instruction *cast : toVectors)
      tiles[cast] = cast->getOperand(0);
    for (llvm::Instruction *cast : toTiles) {
      cast->replaceAllUsesWith(getTile(cast->getOperand(0), cast));
      cast->eraseFromParent();
    }
    // A phi that merges a result holds a tile too. This list grows.
    for (size_t at = 0; at < tiles.size(); ++at) {
      llvm::Instruction *vector = tiles.begin()[at].first;
      if (llvm::isa<llvm::LoadInst>(vector))
        continue;
      for (llvm::User *user : llvm::to_vector(vector->users()))
        if (llvm::isa<llvm::PHINode>(user))
          getTile(user, nullptr);
    }
    for (auto [vector, tile] : tiles)
      if (llvm::isa<llvm::PHINode>(vector))
        vector->dropAllReferences();
    for (auto [vector, tile] : tiles) {
      if (!llvm::isa<llvm::LoadInst>(vector))
        storeForUsers(vector, tile);
      if (vector->use_empty())
        vector->eraseFromParent();
    }
  }

private:
  llvm::Value *allocate() {
    llvm::IRBuilder<> builder(&function.front().front());
    llvm::AllocaInst *room = builder.CreateAlloca(
        llvm::ArrayType::get(builder.getInt8Ty(), kTileRows * kTileRowBytes));
    room->setAlignment(llvm::Align(kTileRowBytes));
    return room;
  }

  /// Loads a tile in front of `place`, or stores `tile` there.
  static llvm::Value *move(llvm::Instruction *place, llvm::Value *address,
                           llvm::Value *tile = nullptr) {
    llvm::IRBuilder<> builder(place);
    llvm::SmallVector<llvm::Value *> arguments{
        builder.getInt16(kTileRows), builder.getInt16(kTileRowBytes), address,
        builder.getInt64(kTileRowBytes)};
    if (tile)
      arguments.push_back(tile);
    return builder.CreateIntrinsic(
        tile ? llvm::Intrinsic::x86_tilestored64_internal
             : llvm::Intrinsic::x86_tileloadd64_internal,
        arguments);
  }

  /// `vector` as a tile that is available at `place`.
  llvm::Value *getTile(llvm::Value *vector, llvm::Instruction *place) {
    auto *step = llvm::dyn_cast<llvm::Instruction>(vector);
    if (llvm::Value *known = tiles.lookup(step))
      return known;
    if (auto *load = llvm::dyn_cast<llvm::LoadInst>(vector))
      return tiles[load] = move(load, load->getPointerOperand());
    if (auto *merge = llvm::dyn_cast<llvm::PHINode>(vector)) {
      llvm::PHINode *tile = llvm::IRBuilder<>(merge).CreatePHI(
          llvm::Type::getX86_AMXTy(function.getContext()), 2);
      tiles[merge] = tile;
      for (auto [value, from] :
           llvm::zip(merge->incoming_values(), merge->blocks()))
        tile->addIncoming(tile->getBasicBlockIndex(from) >= 0
                              ? tile->getIncomingValueForBlock(from)
                              : getTile(value, from->getTerminator()),
                          from);
      return tile;
    }
    llvm::Value *room = allocate();
    llvm::IRBuilder<>(place).CreateAlignedStore(vector, room, llvm::Align());
    return move(place, room);
  }

  void storeForUsers(llvm::Instruction *vector, llvm::Value *tile) {
    for (llvm::User *user : llvm::to_vector(vector->users())) {
      if (auto *store = llvm::dyn_cast<llvm::StoreInst>(user)) {
        move(store, store->getPointerOperand(), tile);
        store->eraseFromParent();
      }
    }
    if (vector->use_empty())
      return;
    llvm::Instruction *place = &**vector->getInsertionPointAfterDef();
    llvm::Value *room = allocate();
    move(place, room, tile);
    vector->replaceAllUsesWith(llvm::IRBuilder<>(place).CreateAlignedLoad(
        vector->getType(), room, llvm::Align()));
  }

  llvm::Function &function;
  /// The tile that holds the same as each of these vectors.
  llvm::MapVector<llvm::Instruction *, llvm::Value *> tiles;
};

} // namespace

void tirbridge::keepTilesInRegisters(llvm::Function &function) {
  llvm::SmallVector<llvm::Instruction *> toTiles, toVectors;
  for (llvm::Instruction &step : llvm::instructions(function)) {
    if (callsIntrinsic(&step, llvm::Intrinsic::x86_cast_vector_to_tile))
      toTiles.push_back(&step);
    else if (callsIntrinsic(&step, llvm::Intrinsic::x86_cast_tile_to_vector))
      toVectors.push_back(&step);
    else if (step.getType()->isX86_AMXTy() && !multipliesWholeTiles(step))
      return;
  }
  if (toTiles.empty() || llvm::any_of(toVectors, [](llvm::Instruction *cast) {
        return !multipliesWholeTiles(
            *llvm::cast<llvm::Instruction>(cast->getOperand(0)));
      }))
    return;
  llvm::for_each(function, shareTileLoads);
  TileRewriter(function).run(toTiles, toVectors);
}
