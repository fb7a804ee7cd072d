// From the llvm dialect to object code, and from there into this process.

#include "Bindings/Api.h"
#include "Bindings/Optimize.h"
#include "Bindings/Remarks.h"

#include "mlir/CAPI/IR.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "llvm/ExecutionEngine/Orc/LLJIT.h"
#include "llvm/IR/DiagnosticInfo.h"
#include "llvm/IR/DiagnosticPrinter.h"
#include "llvm/IR/Instructions.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IRReader/IRReader.h"
#include "llvm/Linker/Linker.h"
#include "llvm/MC/MCSubtargetInfo.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/SourceMgr.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Target/TargetMachine.h"
#include "llvm/TargetParser/Host.h"
#include "llvm/Transforms/IPO/Internalize.h"

using namespace tirbridge;

static void initializeBackEnds() {
  static std::once_flag once;
  std::call_once(once, [] {
    llvm::InitializeAllTargetInfos();
    llvm::InitializeAllTargets();
    llvm::InitializeAllTargetMCs();
    llvm::InitializeAllAsmPrinters();
    // An address in shared memory then takes one register, not two.
    if (llvm::cl::Option *option =
            llvm::cl::getRegisteredOptions().lookup("nvptx-short-ptr"))
      static_cast<llvm::cl::opt<bool> *>(option)->setValue(true);
    // A bounds check is a second exit, which would keep its loop rolled.
    if (llvm::cl::Option *option = llvm::cl::getRegisteredOptions().lookup(
            "unroll-runtime-multi-exit"))
      option->addOccurrence(0, option->ArgStr, "true");
  });
}

static Result<std::unique_ptr<llvm::TargetMachine>>
createMachine(const Machine &machine) {
  initializeBackEnds();
  llvm::Triple triple(llvm::Triple::normalize(machine.triple));
  std::string error;
  const llvm::Target *target =
      llvm::TargetRegistry::lookupTarget(triple, error);
  if (!target)
    return {nullptr, error};
  return {std::unique_ptr<llvm::TargetMachine>(target->createTargetMachine(
              triple, machine.cpu, machine.features, llvm::TargetOptions(),
              llvm::Reloc::PIC_, std::nullopt, llvm::CodeGenOptLevel::Default)),
          ""};
}

namespace {

/// Lends the machine of an earlier compile if one is idle, since a machine
/// takes milliseconds to work out its tables.
class BorrowedMachine {
public:
  explicit BorrowedMachine(const Machine &description)
      : key(description.triple + " " + description.cpu + " " +
            description.features) {
    {
      std::lock_guard<std::mutex> guard(lock);
      machine = std::move(getIdle()[key]);
    }
    if (machine)
      return;
    auto created = createMachine(description);
    machine = std::move(created.value);
    error = created.error;
  }

  ~BorrowedMachine() {
    constexpr size_t kMostIdle = 8;
    std::lock_guard<std::mutex> guard(lock);
    if (getIdle().size() > kMostIdle)
      getIdle().clear();
    getIdle()[key] = std::move(machine);
  }

  std::unique_ptr<llvm::TargetMachine> machine;
  std::string error;

private:
  using Idle = llvm::StringMap<std::unique_ptr<llvm::TargetMachine>>;

  /// Never freed, since LLVM may be gone by then.
  static Idle &getIdle() {
    static auto *idle = new Idle;
    return *idle;
  }

  static inline std::mutex lock;
  std::string key;
};

} // namespace

Machine tirbridge::getHostMachine() {
  std::vector<std::string> features;
  for (const auto &feature : llvm::sys::getHostCPUFeatures())
    features.push_back((feature.second ? "+" : "-") + feature.first().str());
  // Disabling a feature disables those that need it, so those come last.
  llvm::sort(features);
  return {llvm::sys::getProcessTriple(), llvm::sys::getHostCPUName().str(),
          llvm::join(features, ",")};
}

Result<std::vector<std::string>>
tirbridge::listProcessors(const std::string &triple) {
  auto [machine, error] = createMachine({triple, "", ""});
  std::vector<std::string> names;
  if (machine)
    for (const auto &cpu :
         machine->getMCSubtargetInfo()->getAllProcessorDescriptions())
      names.emplace_back(cpu.Key);
  return {names, error};
}

Result<std::map<std::string, bool>>
tirbridge::listFeatures(const Machine &description) {
  auto [machine, error] = createMachine(description);
  std::map<std::string, bool> features;
  if (machine) {
    const llvm::MCSubtargetInfo &info = *machine->getMCSubtargetInfo();
    for (const auto &feature : info.getAllProcessorFeatures())
      features[feature.Key] = info.hasFeature(feature.Value);
  }
  return {features, error};
}

static void addString(llvm::Module &module, const std::string &name,
                      const std::string &text) {
  auto *bytes = llvm::ConstantDataArray::getString(module.getContext(), text);
  llvm::GlobalVariable *declared = module.getNamedGlobal(name);
  auto *defined =
      new llvm::GlobalVariable(module, bytes->getType(), /*isConstant=*/true,
                               declared ? llvm::GlobalValue::PrivateLinkage
                                        : llvm::GlobalValue::ExternalLinkage,
                               bytes, name);
  if (declared) {
    declared->replaceAllUsesWith(defined);
    declared->eraseFromParent();
  }
}

/// Returns why it failed, or nothing.
static std::string linkLibrary(llvm::Module &module, const std::string &path) {
  llvm::SMDiagnostic diagnostic;
  std::unique_ptr<llvm::Module> library =
      llvm::getLazyIRFileModule(path, diagnostic, module.getContext());
  if (!library)
    return "cannot read " + path + ": " + diagnostic.getMessage().str();
  library->setTargetTriple(module.getTargetTriple());
  library->setDataLayout(module.getDataLayout());
  auto hide = [](llvm::Module &linked, const llvm::StringSet<> &added) {
    llvm::internalizeModule(linked, [&](const llvm::GlobalValue &value) {
      return !added.contains(value.getName());
    });
  };
  return llvm::Linker::linkModules(module, std::move(library),
                                   llvm::Linker::LinkOnlyNeeded, hide)
             ? "cannot link " + path
             : "";
}

static void keepFirstError(const llvm::DiagnosticInfo *info, void *string) {
  auto &error = *static_cast<std::string *>(string);
  if (info->getSeverity() != llvm::DS_Error || !error.empty())
    return;
  llvm::raw_string_ostream stream(error);
  llvm::DiagnosticPrinterRawOStream printer(stream);
  info->print(printer);
}

Result<std::string> tirbridge::emitCode(MlirOperation source,
                                        const Machine &description,
                                        const std::string &format,
                                        const Additions &additions,
                                        const Cancellation &cancellation) {
  BorrowedMachine borrowed(description);
  auto &machine = borrowed.machine;
  std::string &error = borrowed.error;
  if (!machine)
    return {"", error};

  mlir::Operation *op = unwrap(source);
  mlir::ScopedDiagnosticHandler handler(op->getContext(),
                                        [&](mlir::Diagnostic &diagnostic) {
                                          if (error.empty())
                                            error = diagnostic.str();
                                        });
  llvm::LLVMContext context;
  // With no handler, an error ends the process.
  context.setDiagnosticHandlerCallBack(keepFirstError, &error);
  std::string remarks;
  if (format == "remarks")
    collectRemarks(context, remarks);
  std::unique_ptr<llvm::Module> module =
      mlir::translateModuleToLLVMIR(op, context, "tirbridge");
  if (!module)
    return {"",
            error.empty() ? "the module is not in the llvm dialect" : error};
  module->setTargetTriple(machine->getTargetTriple());
  module->setDataLayout(machine->createDataLayout());
  for (const auto &[name, text] : additions.strings)
    addString(*module, name, text);
  if (!additions.library.empty() &&
      !(error = linkLibrary(*module, additions.library)).empty())
    return {"", error};
  optimize(*module, *machine, cancellation);
  if (cancellation.isRequested)
    return {"", "the compile was cancelled"};

  llvm::SmallString<0> code;
  llvm::raw_svector_ostream stream(code);
  if (format == "llvm") {
    stream << *module;
    return {code.str().str(), error};
  }
  llvm::legacy::PassManager passes;
  if (machine->addPassesToEmitFile(passes, stream, nullptr,
                                   format == "asm"
                                       ? llvm::CodeGenFileType::AssemblyFile
                                       : llvm::CodeGenFileType::ObjectFile))
    return {"", "LLVM cannot emit code for " + description.triple};
  passes.run(*module);
  return {format == "remarks" ? remarks : code.str().str(), error};
}

struct LoadedCode::Engine {
  std::string linkError;
  std::unique_ptr<llvm::orc::LLJIT> jit;
};

Result<std::shared_ptr<LoadedCode>>
LoadedCode::load(const std::string &object, const std::string &runtime) {
  initializeBackEnds();
  auto jit = llvm::orc::LLJITBuilder()
                 .setPlatformSetUp(llvm::orc::setUpInactivePlatform)
                 .create();
  if (!jit)
    return {nullptr, llvm::toString(jit.takeError())};
  auto code = std::make_shared<LoadedCode>();
  code->engine = std::make_shared<Engine>(Engine{"", std::move(*jit)});
  Engine *engine = code->engine.get();
  engine->jit->getExecutionSession().setErrorReporter(
      [engine](llvm::Error error) {
        engine->linkError = llvm::toString(std::move(error));
      });

  auto symbols = llvm::orc::DynamicLibrarySearchGenerator::Load(
      runtime.c_str(), engine->jit->getDataLayout().getGlobalPrefix());
  if (!symbols)
    return {nullptr, llvm::toString(symbols.takeError())};
  engine->jit->getMainJITDylib().addGenerator(std::move(*symbols));
  if (llvm::Error error = engine->jit->addObjectFile(
          llvm::MemoryBuffer::getMemBufferCopy(object)))
    return {nullptr, llvm::toString(std::move(error))};
  return {code, ""};
}

Result<uint64_t> LoadedCode::lookup(const std::string &symbol) {
  auto address = engine->jit->lookup(symbol);
  if (address)
    return {address->getValue(), ""};
  std::string error = llvm::toString(address.takeError());
  return {0, engine->linkError.empty() ? error : engine->linkError};
}
