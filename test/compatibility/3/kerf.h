/* The C API of a model library that Kerf compiled.
 *
 * Every such library has these functions, and they work on the handles of any
 * other. So one process may link or load several models. No function aborts or
 * prints: each that can fail returns a status, and describes the failure in
 * `error` unless that is NULL.
 */

#ifndef KERF_H
#define KERF_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define KERF_API __attribute__((visibility("default")))

/* Passed to kerf_open. A library accepts its own version and earlier ones. */
#define KERF_ABI_VERSION 3
#define KERF_MAX_RANK 16
#define KERF_MAX_THREADS 1024

typedef enum kerf_status {
  KERF_OK = 0,
  KERF_INVALID_ARGUMENT = 1, /* A wrong count, type, shape or buffer. */
  KERF_OUT_OF_MEMORY = 2,
  KERF_UNSUPPORTED_DEVICE =
      3, /* The CPU, GPU or driver is missing or too old. */
  KERF_ABI_MISMATCH = 4,
  KERF_INDEX_OUT_OF_RANGE = 5, /* An index in the data, such as a token id. */
  KERF_DEVICE_ERROR = 6,       /* A call to the CUDA driver failed. */
  KERF_OUTPUT_TOO_SMALL =
      7 /* For a shape that depends on data; see kerf_run. */
} kerf_status;

typedef struct kerf_error {
  char message[512];
} kerf_error;

/* The numbers are those of ONNX. A bool is a byte, 0 or 1. */
typedef enum kerf_dtype {
  KERF_FLOAT32 = 1,
  KERF_UINT8 = 2,
  KERF_INT8 = 3,
  KERF_UINT16 = 4,
  KERF_INT16 = 5,
  KERF_INT32 = 6,
  KERF_INT64 = 7,
  KERF_BOOL = 9,
  KERF_FLOAT16 = 10,
  KERF_FLOAT64 = 11,
  KERF_UINT32 = 12,
  KERF_UINT64 = 13,
  KERF_BFLOAT16 = 16,
  /* Since version 3. Each element has a byte, and is in its lowest bits. */
  KERF_FLOAT8_E4M3FN = 17,
  KERF_FLOAT8_E4M3FNUZ = 18,
  KERF_FLOAT8_E5M2 = 19,
  KERF_FLOAT8_E5M2FNUZ = 20,
  KERF_UINT4 = 21,
  KERF_INT4 = 22,
  KERF_FLOAT4_E2M1FN = 23,
  KERF_FLOAT8_E8M0FNU = 24,
  KERF_UINT2 = 25,
  KERF_INT2 = 26
} kerf_dtype;

/* A dense row-major array. The caller owns `data`, which needs only the
 * alignment of its element type. An output may not overlap any other tensor.
 * For a CUDA library it may be host or device memory. What is on the model's
 * device at a multiple of 16 bytes is used in place; the rest is copied. */
typedef struct kerf_tensor {
  void *data;
  size_t bytes; /* The room at `data`. */
  int32_t dtype;
  int32_t rank;
  int64_t shape[KERF_MAX_RANK];
} kerf_tensor;

/* Describes an input or an output. The library owns it; it never changes. */
typedef struct kerf_tensor_info {
  const char *name;
  int32_t dtype;
  int32_t rank;
  const int64_t *shape;         /* -1 where the extent is symbolic. */
  const char *const *symbols;   /* Its name or formula there; else NULL. */
  const int64_t *typical_shape; /* What the schedules were chosen for. */
} kerf_tensor_info;

/* Must call `work(argument, i)` once for each i below `count`, on any threads,
 * and return when all calls have. `count` is at most the model's threads.
 * `work` computes in the floating-point mode of the run's caller, and leaves
 * its thread's as it was. */
typedef void kerf_parallel_for(void *user, void (*work)(void *, int32_t),
                               void *argument, int32_t count);

/* All zeros are the defaults. */
typedef struct kerf_options {
  /* Including the caller's. 0 means one for each physical core that any thread
   * of the process may use. */
  int32_t threads;
  /* If given, the model starts no threads and runs its shares through this. */
  kerf_parallel_for *parallel_for;
  void *user;
  /* Which GPU a CUDA library uses. It ignores the members above. */
  int32_t device;
} kerf_options;

/* A model and its threads. Any number of threads may share one. While one run
 * has the threads, others proceed on their callers' alone. */
typedef struct kerf_model kerf_model;

/* The working memory of one run at a time. Close it before its model. */
typedef struct kerf_context kerf_context;

/* `options` may be NULL. In a program that links several libraries, call
 * kerf_open_NAME instead, which each one's own header declares. */
KERF_API kerf_status kerf_open(uint32_t abi_version,
                               const kerf_options *options, kerf_model **model,
                               kerf_error *error);
KERF_API void kerf_close(kerf_model *model);

KERF_API size_t kerf_input_count(const kerf_model *model);
KERF_API size_t kerf_output_count(const kerf_model *model);
/* NULL if there is none at `position`. */
KERF_API const kerf_tensor_info *kerf_input_info(const kerf_model *model,
                                                 size_t position);
KERF_API const kerf_tensor_info *kerf_output_info(const kerf_model *model,
                                                  size_t position);
KERF_API int32_t kerf_thread_count(const kerf_model *model);
/* Which of its architectures the library chose for this machine, such as
 * "x86-64-v3" or "sm_90". Since version 2: NULL for a library of version 1. */
KERF_API const char *kerf_architecture(const kerf_model *model);

/* Sets each output's `dtype`, `rank`, `shape` and `bytes` to what a run on
 * inputs of these shapes needs. Touches no `data`. An extent that depends on
 * the data is -1, and then `bytes` is 0. */
KERF_API kerf_status kerf_output_shapes(const kerf_model *model,
                                        const kerf_tensor *inputs,
                                        size_t input_count,
                                        kerf_tensor *outputs,
                                        size_t output_count, kerf_error *error);

KERF_API kerf_status kerf_context_open(const kerf_model *model,
                                       kerf_context **context,
                                       kerf_error *error);
KERF_API void kerf_context_close(kerf_context *context);

/* Runs the model. Outputs need `data` and `bytes`; the rest of them is set.
 * After a failure their elements are unspecified, and the context is usable.
 *
 * If an output's shape depends on the data, `data` may be NULL. It then comes
 * to point at host memory of the context's, which is good until its next run.
 */
KERF_API kerf_status kerf_run(kerf_context *context, const kerf_tensor *inputs,
                              size_t input_count, kerf_tensor *outputs,
                              size_t output_count, kerf_error *error);

/* Puts a run on `stream`, a CUstream or cudaStream_t, and may return before it
 * ends. The tensors' memory must stay until it has. The stream may be
 * capturing, once the context has had a run of these shapes. A CPU library runs
 * at once, as does a model with state. */
KERF_API kerf_status kerf_enqueue(kerf_context *context, void *stream,
                                  const kerf_tensor *inputs, size_t input_count,
                                  kerf_tensor *outputs, size_t output_count,
                                  kerf_error *error);
/* Waits for the runs that were enqueued, and reports a bad index that any met.
 * It cannot wait for a graph of the caller's; call it after that has ended. */
KERF_API kerf_status kerf_wait(kerf_context *context, kerf_error *error);

KERF_API size_t kerf_kernel_count(const kerf_model *model);
/* Makes each later run write how long each kernel took, in the order that
 * `kerf inspect` lists them. NULL ends that. */
KERF_API void kerf_time_kernels(kerf_context *context, double *seconds);

/* Called after each kernel of a run, in the order that `kerf inspect` lists
 * them, with the kernel's first result in host memory. */
typedef void kerf_observer(void *user, size_t kernel, const void *result);
KERF_API void kerf_observe(kerf_context *context, kerf_observer *observer,
                           void *user);

/* All functions from here on are since version 3. For an older library, they do
 * what they do for a model with no state and no random operator; but it has no
 * sessions. */

/* Makes the random numbers of all later runs follow from `seed`, and from how
 * many runs have begun since. No run may be in progress. */
KERF_API void kerf_seed(kerf_model *model, uint64_t seed);

/* One part of the state: an output that is an input of the next step. */
typedef struct kerf_part_info {
  int32_t input, output; /* Their positions. */
  int32_t axis;          /* The one that grows, or -1. */
} kerf_part_info;

KERF_API size_t kerf_state_count(const kerf_model *model);
/* NULL if there is none at `position`. */
KERF_API const kerf_part_info *kerf_state_info(const kerf_model *model,
                                               size_t position);

/* The state of one sequence of steps, and their working memory. One thread at a
 * time may use it, and any number share a model. Close it before its model.
 *
 * A part starts as zeros, or as the buffer of a PyTorch module. An axis that
 * grows starts at 0, and the first step sets the others, such as a batch. */
typedef struct kerf_session kerf_session;

KERF_API kerf_status kerf_session_open(const kerf_model *model,
                                       kerf_session **session,
                                       kerf_error *error);
KERF_API void kerf_session_close(kerf_session *session);
/* A new session with the same state. */
KERF_API kerf_status kerf_session_copy(kerf_session *session,
                                       kerf_session **copy, kerf_error *error);

/* As kerf_output_shapes and kerf_run, less the inputs and the outputs of the
 * state. A step that fails leaves the state as it was. */
KERF_API kerf_status kerf_session_output_shapes(
    const kerf_session *session, const kerf_tensor *inputs, size_t input_count,
    kerf_tensor *outputs, size_t output_count, kerf_error *error);
KERF_API kerf_status kerf_session_run(kerf_session *session,
                                      const kerf_tensor *inputs,
                                      size_t input_count, kerf_tensor *outputs,
                                      size_t output_count, kerf_error *error);

/* Goes back to the start, and keeps the memory. */
KERF_API void kerf_session_reset(kerf_session *session);
/* The extent of the first axis that grows; 0 if none does. */
KERF_API int64_t kerf_session_length(const kerf_session *session);
/* Keeps the first `length` of each axis that grows. Fails if steps also replace
 * some part, as that cannot go back. */
KERF_API kerf_status kerf_session_truncate(kerf_session *session,
                                           int64_t length, kerf_error *error);

/* Copies a part out. It sets all of `tensor` but `data`; if that is NULL, it
 * copies nothing. */
KERF_API kerf_status kerf_session_get(kerf_session *session, size_t part,
                                      kerf_tensor *tensor, kerf_error *error);
KERF_API kerf_status kerf_session_set(kerf_session *session, size_t part,
                                      const kerf_tensor *tensor,
                                      kerf_error *error);

/* NumPy's name and the bytes of an element; NULL and 0 if `dtype` is unknown.
 */
static inline const char *kerf_dtype_name(int32_t dtype) {
  /* clang-format off */
  static const char *const names[] = {
      NULL, "float32", "uint8", "int8", "uint16", "int16", "int32", "int64",
      NULL, "bool", "float16", "float64", "uint32", "uint64", NULL, NULL,
      "bfloat16", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2",
      "float8_e5m2fnuz", "uint4", "int4", "float4_e2m1fn", "float8_e8m0fnu",
      "uint2", "int2"};
  /* clang-format on */
  return (uint32_t)dtype < sizeof names / sizeof *names ? names[dtype] : NULL;
}
static inline size_t kerf_dtype_bytes(int32_t dtype) {
  static const uint8_t bytes[] = {0, 4, 1, 1, 2, 2, 4, 8, 0, 1, 2, 8, 4, 8,
                                  0, 0, 2, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1};
  return (uint32_t)dtype < sizeof bytes ? bytes[dtype] : 0;
}

#ifdef __cplusplus
}
#endif

#endif
