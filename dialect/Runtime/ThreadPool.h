// The end of a library's threads. Runtime.h has what generated code calls.

#ifndef TIR_RUNTIME_THREADPOOL_H
#define TIR_RUNTIME_THREADPOOL_H

namespace tirbridge {

/// Sets the number of threads for the calling thread's loops alone, and returns
/// the old one. With 0, it is that of the process.
int exchangeOwnThreadCount(int count);

} // namespace tirbridge

/// Gives back what the runtime keeps between calls on the host: the threads
/// that are idle, with their scratch and the caller's. It can still be used.
extern "C" __attribute__((visibility("default"))) void tirbridge_release();

#endif // TIR_RUNTIME_THREADPOOL_H
