// Calls every function of ABI version 2, on a model of y = x * x.

#include <kerf.h>

#include <stdio.h>
#include <string.h>

#define EXPECT(condition)                                                      \
  if (!(condition))                                                            \
  return fprintf(stderr, "line %d fails; the last error: %s\n", __LINE__,      \
                 error.message),                                               \
         1

static void serially(void *user, void (*work)(void *, int32_t), void *argument,
                     int32_t count) {
  for (int32_t i = 0; i < count; ++i)
    work(argument, i);
}

static void observe(void *user, size_t kernel, const void *result) {
  *(float *)user = ((const float *)result)[2];
}

int main(void) {
  kerf_error error = {""};
  kerf_model *model = NULL;
  kerf_context *context = NULL;
  EXPECT(kerf_open(UINT32_MAX, NULL, &model, &error) == KERF_ABI_MISMATCH);
  EXPECT(kerf_open(KERF_ABI_VERSION, &(kerf_options){2, serially}, &model,
                   &error) == KERF_OK);
  EXPECT(kerf_input_count(model) == 1 && kerf_output_count(model) == 1);
  EXPECT(kerf_thread_count(model) == 2 && kerf_kernel_count(model) == 1);
  EXPECT(strlen(kerf_architecture(model)) > 0);
  const kerf_tensor_info *info = kerf_input_info(model, 0);
  EXPECT(strcmp(info->name, "x") == 0 && strcmp(info->symbols[0], "N") == 0);
  EXPECT(info->rank == 1 && info->shape[0] == -1 &&
         info->typical_shape[0] == 1);
  EXPECT(strcmp(kerf_dtype_name(kerf_output_info(model, 0)->dtype),
                "float32") == 0);

  float x[] = {1, 2, 3}, y[3], observed = 0;
  double seconds = -1;
  kerf_tensor input = {x, sizeof x, KERF_FLOAT32, 1, {3}}, output = {y};
  EXPECT(kerf_output_shapes(model, &input, 1, &output, 1, &error) == KERF_OK);
  EXPECT(output.bytes == 3 * kerf_dtype_bytes(output.dtype));
  EXPECT(kerf_context_open(model, &context, &error) == KERF_OK);
  kerf_observe(context, observe, &observed);
  kerf_time_kernels(context, &seconds);
  EXPECT(kerf_run(context, &input, 1, &output, 1, &error) == KERF_OK);
  EXPECT(y[1] == 4 && observed == 9 && seconds >= 0);
  x[1] = 5;
  EXPECT(kerf_enqueue(context, NULL, &input, 1, &output, 1, &error) == KERF_OK);
  EXPECT(kerf_wait(context, &error) == KERF_OK && y[1] == 25);
  input.dtype = KERF_INT32;
  EXPECT(kerf_run(context, &input, 1, &output, 1, &error) ==
         KERF_INVALID_ARGUMENT);
  kerf_context_close(context);
  kerf_close(model);
  return 0;
}
