// Runs a model of one small float input and output on the standard streams.
// The last line of its errors is the architecture that it chose, or why none.

#include <kerf.h>

#include <stdio.h>

int main(void) {
  static float x[1 << 12], y[1 << 12];
  kerf_error error;
  kerf_model *model = NULL;
  kerf_context *context = NULL;
  if (kerf_open(KERF_ABI_VERSION, NULL, &model, &error) != KERF_OK)
    return fprintf(stderr, "%s\n", error.message), 1;
  const kerf_tensor_info *info = kerf_input_info(model, 0);
  kerf_tensor input = {x, fread(x, 1, sizeof x, stdin), KERF_FLOAT32,
                       info->rank};
  kerf_tensor output = {y};
  for (int axis = 0; axis < info->rank; ++axis)
    input.shape[axis] = info->typical_shape[axis];
  if (kerf_output_shapes(model, &input, 1, &output, 1, &error) != KERF_OK ||
      kerf_context_open(model, &context, &error) != KERF_OK ||
      kerf_run(context, &input, 1, &output, 1, &error) != KERF_OK)
    return fprintf(stderr, "%s\n", error.message), 2;
  fwrite(y, 1, output.bytes, stdout);
  fprintf(stderr, "%s\n", kerf_architecture(model));
  kerf_context_close(context);
  kerf_close(model);
  return 0;
}
