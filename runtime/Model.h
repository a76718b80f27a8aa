// The runtime's own view of its handles.

#pragma once

#include "runtime/Handles.h"
#include "runtime/Pool.h"
#include "runtime/Program.h"

struct kerf_model {
  const Implementation *implementation;
  kerf_options options; // With the number of threads resolved.
  Pool *pool;           // Null if there is one thread, or the host has its own.
};

// Shapes.c

/// The number of `int64_t` that `kerfMeasure` writes to `sizes`.
size_t kerfSizeCount(void);
/// Checks the inputs' types and shapes, and finds the dimensions and the sizes.
kerf_status kerfMeasure(const kerf_tensor *inputs, size_t inputCount,
                        const kerf_tensor *outputs, size_t outputCount,
                        int64_t *dimensions, int64_t *sizes, kerf_error *error);
/// Sets each output's type and shape.
void kerfDescribeOutputs(const int64_t *sizes, kerf_tensor *outputs);
/// The bytes that `tensor`'s shape needs; SIZE_MAX if that overflows.
size_t kerfBytesOf(const kerf_tensor *tensor);
/// Checks the buffers of tensors whose types and shapes are right.
kerf_status kerfCheckBuffers(const kerf_tensor *inputs,
                             const kerf_tensor *outputs, kerf_error *error);

// Context.c

kerf_status kerfContextOpen(const kerf_model *model, kerf_context **context,
                            kerf_error *error);
void kerfContextClose(kerf_context *context);
kerf_status kerfRun(kerf_context *context, const kerf_tensor *inputs,
                    size_t inputCount, kerf_tensor *outputs, size_t outputCount,
                    kerf_error *error);
void kerfObserve(kerf_context *context, kerf_observer *observer, void *user);
