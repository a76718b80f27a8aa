// Reads a digit with the demo's model:
//
//     kerf compile examples/digits/digits.onnx -o libdigits.so
//     cc examples/c/classify.c -I. -L. -ldigits -Wl,-rpath,. -o classify
//     ./classify

#include "libdigits.h"

#include <stdio.h>

enum { Side = 8, Classes = 10 };

static const char *const drawing[Side] = {
    "  ##### ", //
    "     ## ", //
    "     #  ", //
    "  ##### ", //
    "    #   ", //
    "   ##   ", //
    "   #    ", //
    "  ##    ",
};

int main(void) {
  float pixels[Side][Side], probabilities[Classes];
  for (int y = 0; y < Side; ++y)
    for (int x = 0; x < Side; ++x)
      pixels[y][x] = drawing[y][x] == '#' ? 1.0F : 0.0F;
  kerf_tensor input = {
      pixels, sizeof pixels, KERF_FLOAT32, 4, {1, 1, Side, Side}};
  kerf_tensor output = {.data = probabilities, .bytes = sizeof probabilities};

  kerf_model *model = NULL;
  kerf_context *context = NULL;
  kerf_error error;
  kerf_status status = kerf_open_digits(KERF_ABI_VERSION, NULL, &model, &error);
  if (status == KERF_OK)
    status = kerf_context_open(model, &context, &error);
  if (status == KERF_OK)
    status = kerf_run(context, &input, 1, &output, 1, &error);
  kerf_context_close(context);
  kerf_close(model);
  if (status != KERF_OK) {
    fprintf(stderr, "%s\n", error.message);
    return 1;
  }

  int best = 0;
  for (int digit = 1; digit < Classes; ++digit)
    best = probabilities[digit] > probabilities[best] ? digit : best;
  printf("This is a %d, with probability %.2f.\n", best, probabilities[best]);
  return 0;
}
