// Gives each function the debug scope that lets its code carry source lines.

#include "Conversion/Passes.h"

#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "llvm/BinaryFormat/Dwarf.h"
#include "llvm/Support/Path.h"

namespace mlir::tir {
#define GEN_PASS_DEF_ADDLINETABLESPASS
#include "Conversion/Passes.h.inc"

namespace {

/// MLIR text that is in no file, as a model's kernels are, has no lines to
/// show.
FileLineColLoc findSourceLine(Location loc) {
  auto place = loc->findInstanceOf<FileLineColLoc>();
  StringRef file = place ? place.getFilename().getValue() : "-";
  return file == "-" || file.starts_with("<mlir-") ? FileLineColLoc() : place;
}

LLVM::DIFileAttr getSourceFile(FileLineColLoc place) {
  StringRef path = place.getFilename();
  return LLVM::DIFileAttr::get(place.getContext(),
                               llvm::sys::path::filename(path),
                               llvm::sys::path::parent_path(path));
}

void addScope(LLVM::LLVMFuncOp function, LLVM::DICompileUnitAttr &unit) {
  FileLineColLoc start;
  function->walk<WalkOrder::PreOrder>([&](Operation *op) {
    start = findSourceLine(op->getLoc());
    return start ? WalkResult::interrupt() : WalkResult::advance();
  });
  if (!start || function.isExternal() ||
      function.getLoc()->findInstanceOf<FusedLocWith<LLVM::DISubprogramAttr>>())
    return;
  MLIRContext *context = function.getContext();
  auto identify = [&] { return DistinctAttr::create(UnitAttr::get(context)); };
  LLVM::DIFileAttr file = getSourceFile(start);
  // With anything more, ptxas takes the PTX for a debug build.
  auto kind = isa<gpu::GPUModuleOp>(function->getParentOp())
                  ? LLVM::DIEmissionKind::DebugDirectivesOnly
                  : LLVM::DIEmissionKind::LineTablesOnly;
  if (!unit)
    unit =
        LLVM::DICompileUnitAttr::get(identify(), llvm::dwarf::DW_LANG_C, file,
                                     StringAttr::get(context, "tirbridge"),
                                     /*isOptimized=*/true, kind);
  StringAttr name = function.getNameAttr();
  auto scope = LLVM::DISubprogramAttr::get(
      context, identify(), unit, file, name, name, file, start.getLine(),
      start.getLine(),
      LLVM::DISubprogramFlags::Definition | LLVM::DISubprogramFlags::Optimized,
      LLVM::DISubroutineTypeAttr::get(context, llvm::dwarf::DW_CC_normal, {}),
      /*retainedNodes=*/{}, /*annotations=*/{});
  function->setLoc(FusedLoc::get(context, {start}, scope));
  function.getBody().walk([&](Operation *op) {
    FileLineColLoc place = findSourceLine(op->getLoc());
    Location loc = place ? place : start;
    // As for the body of an instruction, or of a macro.
    if (place && place.getFilename() != start.getFilename())
      loc = FusedLoc::get(
          context, {loc},
          LLVM::DILexicalBlockFileAttr::get(scope, getSourceFile(place), 0));
    op->setLoc(loc);
  });
}

struct AddLineTables : impl::AddLineTablesPassBase<AddLineTables> {
  void runOnOperation() override {
    DenseMap<Operation *, LLVM::DICompileUnitAttr> units;
    getOperation()->walk<WalkOrder::PreOrder>([&](LLVM::LLVMFuncOp function) {
      addScope(function, units[function->getParentOp()]);
      return WalkResult::skip();
    });
  }
};

} // namespace
} // namespace mlir::tir
