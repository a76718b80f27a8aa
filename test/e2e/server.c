// Treats a library as a server would, for test_runtime.py. The model is
// y = the row sums of softmax(x + transposed x), for x of [N, 1], so each is 1.

#include "runtime/kerf.h"

#include <dirent.h>
#include <dlfcn.h>
#include <malloc.h>
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <time.h>

static _Thread_local kerf_error error;

static void expect(int holds, int line) {
  if (!holds) {
    fprintf(stderr, "line %d fails; the last error: %s\n", line, error.message);
    exit(1);
  }
}
#define EXPECT(condition) expect((condition), __LINE__)

enum { Threads = 3, Callers = 6, Longest = 1 << 16 };
static float x[Longest];

static kerf_model *openModel(__typeof__(kerf_open) *open) {
  kerf_model *model = NULL;
  EXPECT(open(KERF_ABI_VERSION, &(kerf_options){Threads}, &model, &error) ==
         KERF_OK);
  return model;
}

static kerf_context *openContext(const kerf_model *model) {
  kerf_context *context = NULL;
  EXPECT(kerf_context_open(model, &context, &error) == KERF_OK);
  return context;
}

static kerf_status run(kerf_context *context, int64_t length) {
  static _Thread_local float y[Longest];
  kerf_tensor input = {x, sizeof x, KERF_FLOAT32, 2, {length, 1}},
              output = {y, sizeof y};
  kerf_status status = kerf_run(context, &input, 1, &output, 1, &error);
  for (int64_t i = 0; status == KERF_OK && i < length; y[i++] = 0)
    EXPECT(fabsf(y[i] - 1) < 1e-4F);
  return status;
}

static void *call(void *model) {
  for (int round = 0; round < 10; ++round) {
    kerf_context *context = openContext(model);
    for (int i = 0; i < 20; ++i)
      EXPECT(run(context, 1 + i * 37 % 500) == KERF_OK);
    kerf_context_close(context);
  }
  return NULL;
}

static void shareAmongThreads(void) {
  kerf_model *models[] = {openModel(kerf_open), openModel(kerf_open)};
  pthread_t callers[Callers];
  for (int i = 0; i < Callers; ++i)
    EXPECT(pthread_create(&callers[i], NULL, call, models[i % 2]) == 0);
  for (int i = 0; i < Callers; ++i)
    pthread_join(callers[i], NULL);
  kerf_close(models[0]);
  kerf_close(models[1]);
}

static size_t heapBytes(void) {
  return mallinfo2().uordblks + mallinfo2().hblkhd;
}

static void callAMillionTimes(void) {
  kerf_model *model = openModel(kerf_open);
  kerf_context *context = openContext(model);
  EXPECT(run(context, 400) == KERF_OK);
  size_t before = heapBytes();
  for (int i = 1; i <= 1000000; ++i)
    EXPECT(run(context, i % 1000 ? i % 7 : 400) ==
           (i % 1000 && i % 7 == 0 ? KERF_INVALID_ARGUMENT : KERF_OK));
  EXPECT(heapBytes() == before);
}

static size_t entriesIn(const char *path) {
  DIR *folder = opendir(path);
  size_t count = 0;
  while (readdir(folder))
    ++count;
  closedir(folder);
  return count;
}

static void loadAndUnload(const char *path) {
  size_t heap = 0, files = entriesIn("/proc/self/fd");
  for (int i = 0; i < 1100; ++i) {
    heap = i == 100 ? heapBytes()
                    : heap; // By now the C library's caches are full.
    void *library = dlopen(path, RTLD_NOW);
    kerf_model *model =
        openModel((__typeof__(kerf_open) *)dlsym(library, "kerf_open"));
    kerf_context *context = openContext(model);
    EXPECT(run(context, 300) == KERF_OK);
    kerf_context_close(context);
    kerf_close(model);
    EXPECT(dlclose(library) == 0 && !dlopen(path, RTLD_NOW | RTLD_NOLOAD));
  }
  // Less than the least allocation for each round.
  EXPECT(heapBytes() < heap + 16000 && entriesIn("/proc/self/fd") == files);
}

static void fallAsleep(void) {
  EXPECT(run(openContext(openModel(kerf_open)), 1000) == KERF_OK);
  // A helper that spun, or woke to poll, would use more in any half second.
  clock_t used = CLOCKS_PER_SEC;
  for (int attempt = 0; attempt < 20 && used > CLOCKS_PER_SEC / 2000;
       ++attempt) {
    clock_t before = clock();
    nanosleep(&(struct timespec){.tv_nsec = 500000000}, NULL);
    used = clock() - before;
  }
  EXPECT(used <= CLOCKS_PER_SEC / 2000);
}

static void runOutOfMemory(void) {
  kerf_context *context = openContext(openModel(kerf_open));
  EXPECT(setrlimit(RLIMIT_AS, &(struct rlimit){1 << 30, 1 << 30}) == 0);
  EXPECT(run(context, 100) == KERF_OK);
  EXPECT(run(context, Longest) == KERF_OUT_OF_MEMORY &&
         strstr(error.message, "allocate"));
  EXPECT(run(context, 100) == KERF_OK);
}

int main(int count, char **words) {
  for (int i = 0; i < Longest; ++i)
    x[i] = (float)(i % 9) / 4;
  if (strcmp(words[1], "threads") == 0)
    shareAmongThreads();
  else if (strcmp(words[1], "million") == 0)
    callAMillionTimes();
  else if (strcmp(words[1], "idle") == 0)
    fallAsleep();
  else if (strcmp(words[1], "memory") == 0)
    runOutOfMemory();
  else
    loadAndUnload(words[1]);
  return 0;
}
