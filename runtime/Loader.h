// Loads model libraries into Kerf's own programs. Not part of those libraries.

#pragma once

#include "runtime/kerf.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct LoadedLibrary {
  void *handle;
  kerf_model *model;
} LoadedLibrary;

/// Finds the JSON description in the bytes of a library for any CPU, without
/// running it. Fails for a library that is cut off, or is not Kerf's.
kerf_status kerfFindDescription(const char *bytes, size_t size,
                                const char **text, size_t *length,
                                kerf_error *error);

/// Loads the file that is at `path` now, and opens its model.
kerf_status kerfLoad(const char *path, const kerf_options *options,
                     LoadedLibrary *library, kerf_error *error);
void kerfUnload(LoadedLibrary *library);

#ifdef __cplusplus
}
#endif
