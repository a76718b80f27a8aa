// What every handle starts with: the functions of the library that made it.
//
// When several libraries are linked, the dynamic linker binds kerf_run and the
// rest to just one of them, which may be from another release. So those only
// dispatch. This layout is ABI: members may be appended, and nothing else.

#pragma once

#include "runtime/kerf.h"

typedef struct Implementation {
  uint32_t abiVersion;
  void (*close)(kerf_model *);
  size_t (*inputCount)(const kerf_model *);
  size_t (*outputCount)(const kerf_model *);
  const kerf_tensor_info *(*inputInfo)(const kerf_model *, size_t);
  const kerf_tensor_info *(*outputInfo)(const kerf_model *, size_t);
  int32_t (*threadCount)(const kerf_model *);
  kerf_status (*outputShapes)(const kerf_model *, const kerf_tensor *, size_t,
                              kerf_tensor *, size_t, kerf_error *);
  kerf_status (*contextOpen)(const kerf_model *, kerf_context **, kerf_error *);
  void (*contextClose)(kerf_context *);
  kerf_status (*run)(kerf_context *, const kerf_tensor *, size_t, kerf_tensor *,
                     size_t, kerf_error *);
  void (*observe)(kerf_context *, kerf_observer *, void *);
  kerf_status (*enqueue)(kerf_context *, void *, const kerf_tensor *, size_t,
                         kerf_tensor *, size_t, kerf_error *);
  kerf_status (*wait)(kerf_context *, kerf_error *);
  void (*timeKernels)(kerf_context *, double *);
  size_t (*kernelCount)(const kerf_model *);
  // Since version 2.
  const char *(*architecture)(const kerf_model *);
  // Since version 3.
  void (*seed)(kerf_model *, uint64_t);
  size_t (*stateCount)(const kerf_model *);
  const kerf_part_info *(*stateInfo)(const kerf_model *, size_t);
  kerf_status (*sessionOpen)(const kerf_model *, kerf_session **, kerf_error *);
  void (*sessionClose)(kerf_session *);
  kerf_status (*sessionCopy)(kerf_session *, kerf_session **, kerf_error *);
  kerf_status (*sessionOutputShapes)(const kerf_session *, const kerf_tensor *,
                                     size_t, kerf_tensor *, size_t,
                                     kerf_error *);
  kerf_status (*sessionRun)(kerf_session *, const kerf_tensor *, size_t,
                            kerf_tensor *, size_t, kerf_error *);
  void (*sessionReset)(kerf_session *);
  int64_t (*sessionLength)(const kerf_session *);
  kerf_status (*sessionTruncate)(kerf_session *, int64_t, kerf_error *);
  kerf_status (*sessionGet)(kerf_session *, size_t, kerf_tensor *,
                            kerf_error *);
  kerf_status (*sessionSet)(kerf_session *, size_t, const kerf_tensor *,
                            kerf_error *);
} Implementation;

/// Writes the message, if `error` is not null, and returns `status`.
__attribute__((format(printf, 3, 4))) kerf_status kerfFail(kerf_error *error,
                                                           kerf_status status,
                                                           const char *format,
                                                           ...);
