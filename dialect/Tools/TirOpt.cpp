// mlir-opt with the tir dialect built in.

#include "Pipelines/Pipelines.h"

#include "mlir/IR/BuiltinDialect.h"
#include "mlir/IR/DialectRegistry.h"
#include "mlir/InitAllDialects.h"
#include "mlir/InitAllExtensions.h"
#include "mlir/InitAllPasses.h"
#include "mlir/Support/FileUtilities.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Signals.h"
#include "llvm/Support/ToolOutputFile.h"

#include <atomic>

using namespace mlir;

constexpr int kDeepest = 1000;

/// The line at which brackets nest too deeply for MLIR's recursive parser.
static std::optional<size_t> findDeepLine(StringRef text) {
  if (text.starts_with("ML\xefR"))
    return std::nullopt;
  int depth = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    StringRef pair = text.substr(at, 2);
    if (pair == "//") {
      at = std::min(text.find_first_of("\r\n", at), text.size());
    } else if (pair == "->" || pair == "<=" || pair == ">=") {
      ++at;
    } else if (text[at] == '"') {
      for (++at; at < text.size() && text[at] != '"' && text[at] != '\n'; ++at)
        at += text[at] == '\\';
    } else if (StringRef(")]}>").contains(text[at])) {
      depth = std::max(depth - 1, 0);
    } else if (StringRef("([{<").contains(text[at])) {
      if (++depth > kDeepest)
        return text.take_front(at).count('\n') + 1;
    }
  }
  return std::nullopt;
}

static int refuse(const Twine &message) {
  llvm::errs() << message << "\n";
  return EXIT_FAILURE;
}

/// Upstream's readers and verifiers assert on some bad input. That is the
/// input's fault, and is reported as such. A pass that crashes is a bug.
static void refuseWhatCrashesReaders(DialectRegistry &registry,
                                     MlirOptMainConfig &config,
                                     std::string &name) {
  static std::atomic<bool> isReading;
  // Each part of a split file is read in a new context.
  registry.addExtension(
      +[](MLIRContext *, BuiltinDialect *) { isReading = true; });
  config.setPassPipelineSetupFn([given = config](PassManager &passes) {
    isReading = false;
    return given.setupPassPipeline(passes);
  });
  llvm::sys::AddSignalHandler(
      [](void *name) {
        if (isReading)
          std::_Exit(refuse(*static_cast<std::string *>(name) +
                            Twine(": error: MLIR cannot read this input")));
      },
      &name);
}

int main(int argc, char **argv) {
  DialectRegistry registry;
  registerAllDialects(registry);
  registerAllExtensions(registry);
  registerAllPasses();
  tir::registerDialect(registry);
  tir::registerPasses();
  auto [from, to] = registerAndParseCLIOptions(
      argc, argv, "tirbridge optimizer driver\n", registry);
  MlirOptMainConfig config = MlirOptMainConfig::createFromCLOptions();
  if (config.shouldShowDialects() || config.shouldListPasses())
    return asMainReturnCode(MlirOptMain(argc, argv, from, to, registry));

  std::string name = from == "-" ? "<stdin>" : from;
  // First, so that it comes before the handler that prints the stack.
  refuseWhatCrashesReaders(registry, config, name);
  llvm::InitLLVM started(argc, argv);
  std::string error;
  std::unique_ptr<llvm::MemoryBuffer> input = openInputFile(from, &error);
  if (!input)
    return refuse(error);
  if (std::optional<size_t> line = findDeepLine(input->getBuffer()))
    return refuse(name + ":" + Twine(*line) +
                  ": error: the text is nested more than " + Twine(kDeepest) +
                  " levels deep");
  std::unique_ptr<llvm::ToolOutputFile> output = openOutputFile(to, &error);
  if (!output)
    return refuse(error);
  if (failed(MlirOptMain(output->os(), std::move(input), registry, config)))
    return EXIT_FAILURE;
  output->keep();
  return EXIT_SUCCESS;
}
