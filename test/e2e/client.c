// Uses the C API as a host would: two models in one program, for test_c_api.py.

#include "digits.h"
#include "square.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static kerf_error error;

static void expect(int holds, int line) {
  if (!holds) {
    fprintf(stderr, "line %d fails; the last error: %s\n", line, error.message);
    exit(1);
  }
}
#define EXPECT(condition) expect((condition), __LINE__)

static void serialFor(void *calls, void (*work)(void *, int32_t),
                      void *argument, int32_t count) {
  ++*(int *)calls;
  while (count-- > 0)
    work(argument, count);
}

enum { Length = 200000, Images = 8 };
static float x[Length], y[Length];
static const kerf_tensor good = {x, sizeof x, KERF_FLOAT32, 1, {Length}};

static kerf_status square(kerf_context *context, kerf_tensor input, void *data,
                          size_t bytes) {
  kerf_tensor output = {.data = data, .bytes = bytes};
  return kerf_run(context, &input, 1, &output, 1, &error);
}

static void expectSquares(kerf_context *context) {
  memset(y, 0, sizeof y);
  EXPECT(square(context, good, y, sizeof y) == KERF_OK);
  for (int i = 0; i < Length; ++i)
    EXPECT(y[i] == x[i] * x[i]);
}

static void expectRefusals(kerf_context *context) {
  kerf_tensor bad[] = {good, good, good, good, good};
  bad[0].data = NULL;
  bad[1].bytes -= 1;
  bad[2].dtype = KERF_INT32;
  bad[3].shape[0] = -1;
  bad[4].rank = 99;
  for (size_t i = 0; i < sizeof bad / sizeof *bad; ++i)
    EXPECT(square(context, bad[i], y, sizeof y) == KERF_INVALID_ARGUMENT &&
           strstr(error.message, "input 'x'"));
  EXPECT(square(context, good, y, sizeof y - 1) == KERF_INVALID_ARGUMENT);
  EXPECT(square(context, good, x, sizeof x) == KERF_INVALID_ARGUMENT);
  EXPECT(square(NULL, good, y, sizeof y) == KERF_INVALID_ARGUMENT);
}

/// Copies standard input through the digits model to standard output.
static void classify(const kerf_model *digits) {
  static float images[Images * 64], probabilities[Images * 10];
  EXPECT(fread(images, sizeof images, 1, stdin) == 1);
  kerf_tensor input = {images,
                       sizeof images,
                       KERF_FLOAT32,
                       4,
                       {Images, 1, 8, 8}},
              output;
  EXPECT(kerf_output_shapes(digits, &input, 1, &output, 1, &error) == KERF_OK);
  EXPECT(output.bytes == sizeof probabilities && output.shape[0] == Images);
  output.data = probabilities;
  kerf_context *context = NULL;
  EXPECT(kerf_context_open(digits, &context, &error) == KERF_OK);
  EXPECT(kerf_run(context, &input, 1, &output, 1, &error) == KERF_OK);
  kerf_context_close(context);
  fwrite(probabilities, sizeof probabilities, 1, stdout);
}

int main(void) {
  for (int i = 0; i < Length; ++i)
    x[i] = (float)(i % 100 + 1);
  int calls = 0;
  kerf_model *digits = NULL, *pooled = NULL, *hosted = NULL;
  EXPECT(kerf_open_square(KERF_ABI_VERSION + 1, NULL, &pooled, &error) ==
         KERF_ABI_MISMATCH);
  if (kerf_open_digits(KERF_ABI_VERSION, NULL, &digits, &error) ==
      KERF_UNSUPPORTED_DEVICE) {
    fputs(error.message, stderr);
    return 3;
  }
  EXPECT(kerf_open_square(KERF_ABI_VERSION, &(kerf_options){3}, &pooled,
                          &error) == KERF_OK);
  EXPECT(kerf_open_square(KERF_ABI_VERSION,
                          &(kerf_options){4, serialFor, &calls}, &hosted,
                          &error) == KERF_OK);
  EXPECT(strcmp(kerf_input_info(pooled, 0)->symbols[0], "N") == 0 &&
         !kerf_input_info(pooled, 1));

  kerf_context *first = NULL, *second = NULL;
  EXPECT(kerf_context_open(pooled, &first, &error) == KERF_OK);
  EXPECT(kerf_context_open(hosted, &second, &error) == KERF_OK);
  expectRefusals(first);
  expectSquares(first);
  expectSquares(second);
  EXPECT(calls == 1);

  // A forked child has none of the pool's threads.
  pid_t child = fork();
  expectSquares(first);
  kerf_context_close(first);
  kerf_context_close(second);
  kerf_close(pooled);
  kerf_close(hosted);
  if (child == 0)
    return 0;
  int status = -1;
  EXPECT(waitpid(child, &status, 0) == child && status == 0);

  classify(digits);
  kerf_close(digits);
  return 0;
}
