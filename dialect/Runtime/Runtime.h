// The functions that generated code and the Python package call.

#ifndef TIR_RUNTIME_RUNTIME_H
#define TIR_RUNTIME_RUNTIME_H

#include <cstddef>
#include <cstdint>

namespace tirbridge {

/// DLPack's type codes.
enum TypeCode : int64_t {
  kInt = 0,
  kUInt = 1,
  kFloat = 2,
  kBFloat = 4,
  kBool = 6,
  kFloat8E4M3FN = 10,
  kFloat8E5M2 = 12
};

/// The rank of a parameter that is not a buffer.
constexpr int64_t kScalar = -1;
/// A size that is not a constant, and such a stride.
constexpr int64_t kAnySize = -1, kAnyStride = INT64_MIN;
/// The flags of a buffer.
constexpr int64_t kWritten = 1, kStrided = 2;
/// For the executor, they also say which device holds it.
constexpr int64_t kOnCuda = 4, kHolderShift = 8;
/// Otherwise, these bits of an input's flags name the outputs that it may be.
constexpr int64_t kInPlaceShift = 8, kMostInPlace = 55;

/// How many calls an inspector remembers.
constexpr int64_t kRemembered = 32;

enum DeviceType : int64_t { kCpu, kCuda, kSimulator };

/// What a virtual device runs on. No cores, or the ordinal -1, leave it open.
struct Hardware {
  const int32_t *cores;
  int32_t coreCount, ordinal;
};

/// The Python package has the same two structs.
struct Mapping {
  int32_t (*entry)(void *, const void *, int32_t, void *);
  const Hardware *devices;
  /// The code of each stage, unless the entry point is linked with it. That of
  /// a simulated stage returns whether it succeeded.
  void *const *stages;
};

using Task = void (*)(void *closure, int64_t first, int64_t end);

} // namespace tirbridge

#pragma GCC visibility push(default)
extern "C" {

/// Checks packed arguments and runs a kernel. Returns 0, or -1 with an error
/// raised in tvm-ffi.
///
/// `layout` holds the number of parameters and of slots, and then, for each
/// parameter, its type code, bits, rank, flags, sizes, and strides if it has
/// declared those. `names` holds the function's name, each parameter's name and
/// shape text, and then the text of each declared list of strides, each ending
/// in a zero byte.
///
/// A scalar fills one slot, as an `int64_t` or a `double`. A buffer fills one
/// with its address, one with each size, and one with each declared stride.
/// `sizes`, if there is one, writes the expected value of dynamic sizes and
/// strides to the same slots of its second argument.
int32_t tirbridge_call(const int64_t *layout, const char *names,
                       void (*sizes)(const int64_t *, int64_t *),
                       void (*run)(const int64_t *), const void *arguments,
                       int32_t count);

/// The same, for buffers on one CUDA device. `run` may call the next three.
int32_t tirbridge_cuda_call(const int64_t *layout, const char *names,
                            void (*sizes)(const int64_t *, int64_t *),
                            void (*run)(const int64_t *), const void *arguments,
                            int32_t count);

/// Queues the kernel `name` of `ptx`. `state` belongs to `ptx`, and starts as
/// null. `shape` holds the grid, the block and the bytes of dynamic shared
/// memory, and `arguments` the address of each argument.
///
/// With `checks`, the call waits unless its stream is capturing, and replaces
/// the first argument by a report of its own.
void tirbridge_cuda_launch(const char *ptx, void **state, const char *name,
                           const int64_t *shape, void **arguments,
                           const char *checks);

/// Fills the 128 bytes of `map` for the array at `data`. `fields` are the bytes
/// of an element, those of the swizzle and the rank, and then the extent, the
/// stride and the box of each axis, the innermost first.
void tirbridge_cuda_tensor_map(void *map, void *data, const int64_t *fields);

/// Those of the call's GPU.
int64_t tirbridge_cuda_multiprocessors();

/// Device scratch, in the order of the stream. `factors` multiply to its bytes.
void *tirbridge_cuda_allocate(const int64_t *factors, int64_t count);
void tirbridge_cuda_free(void *address);

/// `tirbridge_call`, for a function that spans devices. `run` records its steps
/// with the next three, and they run once it has returned.
///
/// `devices` holds their number and then, for each, its type, its virtual id
/// and the capability that a GPU needs: 90 for `sm_90`, and -90 for `sm_90a`.
int32_t tirbridge_execute(const int64_t *layout, const char *names,
                          void (*sizes)(const int64_t *, int64_t *),
                          void (*run)(const int64_t *), const void *arguments,
                          int32_t count, const int64_t *devices);

/// Buffers are numbered as they come, after those among the parameters.
void tirbridge_add_buffer(int64_t device, int64_t elementBytes, int64_t rank,
                          const int64_t *sizes);
void tirbridge_add_copy(int64_t from, int64_t to);

/// `code` takes slots. Each operand is two words: a buffer and whether it is
/// written, or `kScalar` and a slot.
void tirbridge_add_stage(int64_t device, int64_t number, void *code,
                         int64_t count, const int64_t *operands);

/// A packed function. Its first argument points to a `Mapping`, whose entry
/// point gets the others.
int32_t tirbridge_call_mapped(void *, const void *arguments, int32_t count,
                              void *result);

/// Why a GPU cannot run code that needs `capability`, or null if it can.
const char *tirbridge_check_gpu(int32_t ordinal, int64_t capability);

/// Has this thread's marks stored in `events`, as pairs of a tag and a value.
/// Returns how many were stored since the last call.
int64_t tirbridge_record(int64_t *events, int64_t capacity);

/// The value is `size` for the tag -1, and otherwise the time in nanoseconds.
void tirbridge_mark(int64_t tag, int64_t size);

/// As `printf`, and then flushes.
void tirbridge_print(const char *format, ...);

/// Each ends the current call with an error.
[[noreturn]] void tirbridge_fail(const char *message);
[[noreturn]] void tirbridge_fail_bounds(const char *message, int64_t index,
                                        int64_t extent);

/// Lets the process use the tile registers of AMX, or else ends the call.
void tirbridge_request_tiles();

/// Whether an inspector has passed the `width` numbers at `key`, and a note
/// that it has. Its `memory` starts as `2 + kRemembered * width` zeros.
bool tirbridge_has_passed(int64_t *memory, const int64_t *key, int64_t width);
void tirbridge_note_passed(int64_t *memory, const int64_t *key, int64_t width);

/// Runs `task` over [0, count), in ranges that threads take in turn.
void tirbridge_parallel_for(tirbridge::Task task, void *closure, int64_t count);

void tirbridge_set_num_threads(int32_t count);
int32_t tirbridge_get_num_threads();

/// Moves the calling thread to `cores`, and runs its parallel loops there with
/// one thread for each. With none, goes back to its old cores and the shared
/// pool.
void tirbridge_use_cores(const int32_t *cores, int32_t count);

/// Scratch memory, under the names that MLIR's lowering of `memref` uses.
void *_mlir_memref_to_llvm_aligned_alloc(size_t alignment, size_t bytes);
void _mlir_memref_to_llvm_free(void *address);
}
#pragma GCC visibility pop

#endif // TIR_RUNTIME_RUNTIME_H
