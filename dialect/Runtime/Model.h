// A whole model in one call.

#ifndef TIR_RUNTIME_MODEL_H
#define TIR_RUNTIME_MODEL_H

#include <cstdint>

#pragma GCC visibility push(default)
extern "C" {

/// All four must outlive the model. runtime/tables.py writes the first three,
/// and describes them. `stages` has the code of each kernel.
void *tirbridge_create_model(const int64_t *table, const char *names,
                             const char *const *texts, void *const *stages);
void tirbridge_destroy_model(void *model);

/// A packed function. It takes three integers: the address of a model, that of
/// the addresses of its weights, and a number of threads or 0. Then come the
/// inputs and the results.
int32_t tirbridge_call_model(void *, const void *arguments, int32_t count,
                             void *result);
}
#pragma GCC visibility pop

#endif // TIR_RUNTIME_MODEL_H
