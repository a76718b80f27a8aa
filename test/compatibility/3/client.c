// Calls every function of ABI version 3. The model appends the squares of `x`
// to `past`, and gives their `total` and a random `draw`.

#include <kerf.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static kerf_error error;

#define EXPECT(condition)                                                      \
  if (!(condition)) {                                                          \
    fprintf(stderr, "line %d fails; the last error: %s\n", __LINE__,           \
            error.message);                                                    \
    exit(1);                                                                   \
  }
#define SUCCEEDS(function, ...) EXPECT(function(__VA_ARGS__, &error) == KERF_OK)

static kerf_tensor vector(float *data, int64_t count) {
  return (kerf_tensor){data, count * sizeof *data, KERF_FLOAT32, 1, {count}};
}

static void serially(void *user, void (*work)(void *, int32_t), void *argument,
                     int32_t count) {
  for (int32_t i = 0; i < count; ++i)
    work(argument, i);
}

static void count_kernel(void *user, size_t kernel, const void *result) {
  ++*(size_t *)user;
}

static void describe(const kerf_model *model) {
  EXPECT(kerf_input_count(model) == 2 && kerf_output_count(model) == 3);
  EXPECT(kerf_thread_count(model) == 2 && strlen(kerf_architecture(model)) > 0);
  const kerf_tensor_info *x = kerf_input_info(model, 0);
  EXPECT(strcmp(x->name, "x") == 0 && strcmp(x->symbols[0], "N") == 0);
  EXPECT(x->rank == 1 && x->shape[0] == -1 && x->typical_shape[0] >= 1);
  EXPECT(strcmp(kerf_dtype_name(kerf_output_info(model, 0)->dtype),
                "float32") == 0);
  EXPECT(kerf_dtype_bytes(KERF_INT4) == 1);
  EXPECT(kerf_state_count(model) == 1 && kerf_state_info(model, 1) == NULL);
  const kerf_part_info *part = kerf_state_info(model, 0);
  EXPECT(part->input == 1 && part->output == 2 && part->axis == 0);
}

static void run_without_a_session(kerf_model *model) {
  float x[] = {2, 3}, past[] = {1}, total, draw, present[3];
  kerf_tensor inputs[] = {vector(x, 2), vector(past, 1)};
  kerf_tensor outputs[] = {{&total}, {&draw}, {present}};
  SUCCEEDS(kerf_output_shapes, model, inputs, 2, outputs, 3);
  EXPECT(outputs[2].bytes == sizeof present && outputs[2].shape[0] == 3);

  kerf_context *context;
  SUCCEEDS(kerf_context_open, model, &context);
  size_t observed = 0;
  double seconds[64] = {-1};
  EXPECT(kerf_kernel_count(model) <= 64);
  kerf_observe(context, count_kernel, &observed);
  kerf_time_kernels(context, seconds);
  kerf_seed(model, 7);
  SUCCEEDS(kerf_run, context, inputs, 2, outputs, 3);
  EXPECT(total == 14 && present[2] == 9);
  EXPECT(observed == kerf_kernel_count(model) && seconds[0] >= 0);

  float first_draw = draw;
  x[1] = 5;
  SUCCEEDS(kerf_enqueue, context, NULL, inputs, 2, outputs, 3);
  SUCCEEDS(kerf_wait, context);
  EXPECT(total == 30 && draw != first_draw);
  kerf_seed(model, 7);
  SUCCEEDS(kerf_run, context, inputs, 2, outputs, 3);
  EXPECT(draw == first_draw);

  inputs[0].dtype = KERF_INT32;
  EXPECT(kerf_run(context, inputs, 2, outputs, 3, &error) ==
         KERF_INVALID_ARGUMENT);
  kerf_context_close(context);
}

static float total_after(kerf_session *session, float x) {
  float total, draw;
  kerf_tensor input = vector(&x, 1), outputs[] = {{&total}, {&draw}};
  SUCCEEDS(kerf_session_output_shapes, session, &input, 1, outputs, 2);
  SUCCEEDS(kerf_session_run, session, &input, 1, outputs, 2);
  return total;
}

static void run_sessions(const kerf_model *model) {
  kerf_session *session, *copy;
  SUCCEEDS(kerf_session_open, model, &session);
  EXPECT(total_after(session, 1) == 1 && total_after(session, 2) == 5);
  SUCCEEDS(kerf_session_copy, session, &copy);
  SUCCEEDS(kerf_session_truncate, session, 1);
  EXPECT(total_after(session, 3) == 10 && total_after(copy, 3) == 14);

  float past[3];
  kerf_tensor part = {past, sizeof past};
  SUCCEEDS(kerf_session_get, copy, 0, &part);
  EXPECT(part.shape[0] == 3 && past[1] == 4);
  kerf_session_reset(session);
  EXPECT(kerf_session_length(session) == 0);
  SUCCEEDS(kerf_session_set, session, 0, &part);
  EXPECT(total_after(session, 4) == 30 && kerf_session_length(session) == 4);
  kerf_session_close(copy);
  kerf_session_close(session);
}

int main(void) {
  kerf_model *model;
  EXPECT(kerf_open(UINT32_MAX, NULL, &model, &error) == KERF_ABI_MISMATCH);
  kerf_options options = {2, serially};
  SUCCEEDS(kerf_open, KERF_ABI_VERSION, &options, &model);
  describe(model);
  run_without_a_session(model);
  run_sessions(model);
  kerf_close(model);
  return 0;
}
