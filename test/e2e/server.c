// Treats a library as a server would, for test_runtime.py. The model is
// y = the row sums of softmax(x + transposed x), for x of [N, 1], so each is 1.

#include "runtime/kerf.h"

#include <dirent.h>
#include <dlfcn.h>
#include <fenv.h>
#include <malloc.h>
#include <math.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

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

static kerf_model *openWith(kerf_options options) {
  kerf_model *model = NULL;
  EXPECT(kerf_open(KERF_ABI_VERSION, &options, &model, &error) == KERF_OK);
  return model;
}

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

/// Enough rows for many tasks.
enum { Rows = 1000 };

static void sumRows(kerf_context *context, float *from, float *to) {
  kerf_tensor input = {from, Rows * sizeof(float), KERF_FLOAT32, 2, {Rows, 1}},
              output = {to, Rows * sizeof(float)};
  EXPECT(kerf_run(context, &input, 1, &output, 1, &error) == KERF_OK);
}

/// Stands for a host whose threads have a mode of their own.
static void forRoundingDown(void *user, void (*work)(void *, int32_t),
                            void *argument, int32_t count) {
  int callers = fegetround();
  fesetround(FE_DOWNWARD);
  while (count-- > 0)
    work(argument, count);
  EXPECT(fegetround() == FE_DOWNWARD);
  fesetround(callers);
}

static void changeTheRounding(void) {
  kerf_context *alone = openContext(openWith((kerf_options){1})),
               *pooled = openContext(openWith((kerf_options){Threads})),
               *hosted = openContext(
                   openWith((kerf_options){Threads, forRoundingDown}));
  static const int modes[] = {FE_UPWARD, FE_TONEAREST};
  static float expected[2][Rows], actual[Rows];
  // Many rounds, as a helper that is late to one does nothing in it.
  for (int round = 0; round < 200; ++round) {
    fesetround(modes[round % 2]);
    sumRows(alone, x, expected[round % 2]);
    for (int i = 0; i < 2; ++i) {
      sumRows(i ? hosted : pooled, x, actual);
      for (int row = 0; row < Rows; ++row)
        EXPECT(actual[row] == expected[round % 2][row]);
    }
  }
  EXPECT(expected[0][0] != expected[1][0]);
}

/// The caller faults too, and waits here until a helper has.
static void reportFault(int signal) {
  static const char report[] = "a helper faulted";
  static atomic_flag isReported;
  if (gettid() != getpid() && !atomic_flag_test_and_set(&isReported))
    _exit(write(STDOUT_FILENO, report, sizeof report - 1) < 0);
  for (;;)
    pause();
}

/// Reading an empty file's mapping gives SIGBUS, or SIGSEGV if it is protected.
static void fault(int signal) {
  EXPECT(sigaction(signal, &(struct sigaction){.sa_handler = reportFault},
                   NULL) == 0);
  float *unreadable =
      mmap(NULL, Rows * sizeof(float), signal == SIGBUS ? PROT_READ : PROT_NONE,
           MAP_SHARED, memfd_create("empty", 0), 0);
  EXPECT(unreadable != MAP_FAILED);
  sumRows(openContext(openModel(kerf_open)), unreadable, x);
}

static int cpuCountOf(pid_t thread) {
  cpu_set_t cpus;
  EXPECT(sched_getaffinity(thread, sizeof cpus, &cpus) == 0);
  return CPU_COUNT(&cpus);
}

static void *openWhilePinned(void *threadCount) {
  cpu_set_t one = {0};
  CPU_SET(sched_getcpu(), &one);
  EXPECT(sched_setaffinity(0, sizeof one, &one) == 0);
  EXPECT(kerf_thread_count(openWith((kerf_options){0})) ==
         *(int32_t *)threadCount);
  openModel(kerf_open);
  DIR *threads = opendir("/proc/self/task");
  for (struct dirent *entry; (entry = readdir(threads));) {
    pid_t thread = (pid_t)strtol(entry->d_name, NULL, 10);
    bool isPinned = thread == 0 || thread == gettid();
    EXPECT(cpuCountOf(thread) == (isPinned ? 1 : cpuCountOf(getpid())));
  }
  closedir(threads);
  return NULL;
}

static void pinOneThread(void) {
  int32_t threadCount = kerf_thread_count(openWith((kerf_options){0}));
  pthread_t pinned;
  EXPECT(pthread_create(&pinned, NULL, openWhilePinned, &threadCount) == 0);
  pthread_join(pinned, NULL);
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
  else if (strcmp(words[1], "rounding") == 0)
    changeTheRounding();
  else if (strcmp(words[1], "SIGSEGV") == 0)
    fault(SIGSEGV);
  else if (strcmp(words[1], "SIGBUS") == 0)
    fault(SIGBUS);
  else if (strcmp(words[1], "pinned") == 0)
    pinOneThread();
  else
    loadAndUnload(words[1]);
  return 0;
}
