// The exported functions. Each checks its handle and passes the call to the
// library that made it.

#include "runtime/Handles.h"

#include <stdarg.h>
#include <stdbool.h>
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

static bool hasVersion3(const kerf_model *model) {
  return model && of(model)->abiVersion >= 3;
}

void kerf_seed(kerf_model *model, uint64_t seed) {
  if (hasVersion3(model))
    of(model)->seed(model, seed);
}

size_t kerf_state_count(const kerf_model *model) {
  return hasVersion3(model) ? of(model)->stateCount(model) : 0;
}

const kerf_part_info *kerf_state_info(const kerf_model *model,
                                      size_t position) {
  return hasVersion3(model) ? of(model)->stateInfo(model, position) : NULL;
}

kerf_status kerf_session_open(const kerf_model *model, kerf_session **session,
                              kerf_error *error) {
  if (!session)
    return isNull(error, "place for the session");
  *session = NULL;
  if (!model)
    return isNull(error, "model");
  return hasVersion3(model)
             ? of(model)->sessionOpen(model, session, error)
             : kerfFail(error, KERF_ABI_MISMATCH,
                        "the library has ABI version %u, but sessions need 3; "
                        "compile it again",
                        of(model)->abiVersion);
}

void kerf_session_close(kerf_session *session) {
  if (session)
    of(session)->sessionClose(session);
}

kerf_status kerf_session_copy(kerf_session *session, kerf_session **copy,
                              kerf_error *error) {
  if (!copy)
    return isNull(error, "place for the copy");
  *copy = NULL;
  return session ? of(session)->sessionCopy(session, copy, error)
                 : isNull(error, "session");
}

kerf_status kerf_session_output_shapes(const kerf_session *session,
                                       const kerf_tensor *inputs,
                                       size_t input_count, kerf_tensor *outputs,
                                       size_t output_count, kerf_error *error) {
  return session
             ? of(session)->sessionOutputShapes(session, inputs, input_count,
                                                outputs, output_count, error)
             : isNull(error, "session");
}

kerf_status kerf_session_run(kerf_session *session, const kerf_tensor *inputs,
                             size_t input_count, kerf_tensor *outputs,
                             size_t output_count, kerf_error *error) {
  return session ? of(session)->sessionRun(session, inputs, input_count,
                                           outputs, output_count, error)
                 : isNull(error, "session");
}

void kerf_session_reset(kerf_session *session) {
  if (session)
    of(session)->sessionReset(session);
}

int64_t kerf_session_length(const kerf_session *session) {
  return session ? of(session)->sessionLength(session) : 0;
}

kerf_status kerf_session_truncate(kerf_session *session, int64_t length,
                                  kerf_error *error) {
  return session ? of(session)->sessionTruncate(session, length, error)
                 : isNull(error, "session");
}

kerf_status kerf_session_get(kerf_session *session, size_t part,
                             kerf_tensor *tensor, kerf_error *error) {
  return session && tensor
             ? of(session)->sessionGet(session, part, tensor, error)
             : isNull(error, session ? "tensor" : "session");
}

kerf_status kerf_session_set(kerf_session *session, size_t part,
                             const kerf_tensor *tensor, kerf_error *error) {
  return session && tensor
             ? of(session)->sessionSet(session, part, tensor, error)
             : isNull(error, session ? "tensor" : "session");
}
