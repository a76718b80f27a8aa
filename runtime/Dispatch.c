// The exported functions. Each checks its handle and passes the call to the
// library that made it.

#include "runtime/Handles.h"

#include <stdarg.h>
#include <stdio.h>

static const Implementation *of(const void *handle) {
  return *(const Implementation *const *)handle;
}

kerf_status kerfFail(kerf_error *error, kerf_status status, const char *format,
                     ...) {
  if (error) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error->message, sizeof error->message, format, arguments);
    va_end(arguments);
  }
  return status;
}

static kerf_status isNull(kerf_error *error, const char *what) {
  return kerfFail(error, KERF_INVALID_ARGUMENT, "the %s is NULL", what);
}

void kerf_close(kerf_model *model) {
  if (model)
    of(model)->close(model);
}

size_t kerf_input_count(const kerf_model *model) {
  return model ? of(model)->inputCount(model) : 0;
}

size_t kerf_output_count(const kerf_model *model) {
  return model ? of(model)->outputCount(model) : 0;
}

const kerf_tensor_info *kerf_input_info(const kerf_model *model,
                                        size_t position) {
  return model ? of(model)->inputInfo(model, position) : NULL;
}

const kerf_tensor_info *kerf_output_info(const kerf_model *model,
                                         size_t position) {
  return model ? of(model)->outputInfo(model, position) : NULL;
}

int32_t kerf_thread_count(const kerf_model *model) {
  return model ? of(model)->threadCount(model) : 0;
}

kerf_status kerf_output_shapes(const kerf_model *model,
                               const kerf_tensor *inputs, size_t input_count,
                               kerf_tensor *outputs, size_t output_count,
                               kerf_error *error) {
  return model ? of(model)->outputShapes(model, inputs, input_count, outputs,
                                         output_count, error)
               : isNull(error, "model");
}

kerf_status kerf_context_open(const kerf_model *model, kerf_context **context,
                              kerf_error *error) {
  if (!context)
    return isNull(error, "place for the context");
  *context = NULL;
  return model ? of(model)->contextOpen(model, context, error)
               : isNull(error, "model");
}

void kerf_context_close(kerf_context *context) {
  if (context)
    of(context)->contextClose(context);
}

kerf_status kerf_run(kerf_context *context, const kerf_tensor *inputs,
                     size_t input_count, kerf_tensor *outputs,
                     size_t output_count, kerf_error *error) {
  return context ? of(context)->run(context, inputs, input_count, outputs,
                                    output_count, error)
                 : isNull(error, "context");
}

void kerf_observe(kerf_context *context, kerf_observer *observer, void *user) {
  if (context)
    of(context)->observe(context, observer, user);
}

kerf_status kerf_enqueue(kerf_context *context, void *stream,
                         const kerf_tensor *inputs, size_t input_count,
                         kerf_tensor *outputs, size_t output_count,
                         kerf_error *error) {
  return context ? of(context)->enqueue(context, stream, inputs, input_count,
                                        outputs, output_count, error)
                 : isNull(error, "context");
}

kerf_status kerf_wait(kerf_context *context, kerf_error *error) {
  return context ? of(context)->wait(context, error) : isNull(error, "context");
}

size_t kerf_kernel_count(const kerf_model *model) {
  return model ? of(model)->kernelCount(model) : 0;
}

void kerf_time_kernels(kerf_context *context, double *seconds) {
  if (context)
    of(context)->timeKernels(context, seconds);
}

const char *kerf_architecture(const kerf_model *model) {
  return model && of(model)->abiVersion >= 2 ? of(model)->architecture(model)
                                             : NULL;
}
