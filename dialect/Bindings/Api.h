// What the Python extension calls. It needs RTTI and LLVM has none, so the two
// sides share only MLIR's C API and the standard library.

#ifndef TIR_BINDINGS_API_H
#define TIR_BINDINGS_API_H

#include "mlir-c/IR.h"
#include "mlir-c/Pass.h"

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <variant>
#include <vector>

namespace tirbridge {

/// A value, or why there is none.
template <typename T>
struct Result {
  T value{};
  std::string error;
};

void registerDialect(MlirContext context);

/// See `tir::floats`.
bool floats(MlirOperation op);

/// See `tir::seesWrapping`.
bool seesWrapping(MlirOperation op);

/// The load and the reducing op's name that `tir::matchUpdate` finds. The load
/// is null if it finds none.
std::tuple<MlirOperation, std::string> matchUpdate(MlirOperation store);

/// The fields of a `tir::PairedUpdate`: `best`, `index`, `term`, `newIndex`,
/// the reducing op's name, `tie`, `keepsLast`, `comparesIndices` and
/// `takesNaN`.
using PairedUpdate =
    std::tuple<MlirOperation, MlirOperation, MlirValue, MlirValue, std::string,
               std::string, bool, bool, bool>;

/// See `tir::matchPairedUpdate`. The ops are null if it finds none.
PairedUpdate matchPairedUpdate(MlirOperation block);

/// See `tir::getIdentity`.
Result<std::variant<int64_t, double>> getIdentity(const std::string &reducer,
                                                  MlirType type);

/// See `tir::variesIn`.
bool variesIn(MlirOperation loop, MlirValue buffer);

/// A dictionary of what upstream's bindings cannot read in an attribute. It is
/// empty for any other attribute.
MlirAttribute getParameters(MlirAttribute attribute);

/// See `tir::getRawData`. The bytes last as long as the context.
std::optional<std::string_view> getRawData(MlirAttribute elements);

/// See `tir::sinkExpressions`.
bool sinkExpressions(const std::vector<MlirOperation> &roots,
                     const std::vector<MlirOperation> &discarded);

/// The ops under `root` that have one of `names`, outer ones first.
std::vector<MlirOperation> collect(MlirOperation root,
                                   const std::vector<std::string> &names);

/// The first op under `root` that takes a buffer and has none of `names`, or a
/// null one.
MlirOperation findOtherUser(MlirOperation root,
                            const std::vector<std::string> &names);

/// The string attribute `key` of each op under `root` that has the name `name`.
std::vector<std::string> listStrings(MlirOperation root,
                                     const std::string &name,
                                     const std::string &key);

/// The top-level symbols that `root` and the ops in it refer to.
std::vector<std::string> listSymbols(MlirOperation root);

/// The op under `root` whose `tir.id` is `id`, or a null one.
MlirOperation findById(MlirOperation root, int64_t id);

/// Stays the same while `module` holds the very same ops, and they change in
/// nothing but their ids and the kinds of loops.
uint64_t fingerprint(MlirOperation module);

/// A function and its module as they once were. It must not outlive the
/// context.
class Snapshot {
public:
  /// The function must be valid. What `earlier` holds is not copied again.
  Snapshot(MlirOperation function, const Snapshot *earlier);

  /// Puts it all back. Only statements that have not changed keep their ops.
  void restore(MlirOperation module) const;

  /// The ops of the function's own body that have changed, hold one of
  /// `touched`, or use a changed op's result, each after its floating ops. If
  /// more than its body has changed, just the function.
  std::vector<MlirOperation>
  findChanged(MlirOperation function,
              const std::vector<MlirOperation> &touched) const;

private:
  struct State;
  std::shared_ptr<const State> state;
};

/// Another thread sets it, to make long work fail once its current pass ends.
struct Cancellation {
  std::atomic<bool> isRequested{false};
};

/// Returns whether they succeeded, and a function that emits their diagnostics,
/// since a handler may need the GIL. `passes` must not be run again.
std::tuple<bool, std::function<void()>>
runPasses(MlirPassManager passes, MlirOperation root,
          const Cancellation &cancellation);

struct Machine {
  std::string triple, cpu, features;
};

Machine getHostMachine();

/// The CPUs that LLVM knows for a triple.
Result<std::vector<std::string>> listProcessors(const std::string &triple);

/// Every feature of the architecture, and whether `machine` has it.
Result<std::map<std::string, bool>> listFeatures(const Machine &machine);

/// What is linked into a module before it is optimized.
struct Additions {
  /// Text, by symbol. One that the module does not declare is exported.
  std::map<std::string, std::string> strings;
  /// The path of bitcode that defines functions which the module calls.
  std::string library;
};

/// Optimizes a module in the llvm dialect, to "llvm", "asm" or "object" form.
/// The form "remarks" has a file, a line, a column and a message for each loop
/// that stays scalar or spills, and a zero byte after each of those.
Result<std::string> emitCode(MlirOperation module, const Machine &machine,
                             const std::string &format,
                             const Additions &additions,
                             const Cancellation &cancellation);

/// Object code in this process's memory, until it is destroyed.
class LoadedCode {
public:
  /// `runtime` is the path of the library that supplies what the code calls.
  static Result<std::shared_ptr<LoadedCode>> load(const std::string &object,
                                                  const std::string &runtime);
  Result<uint64_t> lookup(const std::string &symbol);

private:
  struct Engine;
  std::shared_ptr<Engine> engine;
};

} // namespace tirbridge

#endif // TIR_BINDINGS_API_H
