// Uses sessions as a host would, for test_c_api.py. The model appends `x` to
// `past`, and gives the element of the result that `pick` names.

#include <kerf.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef kerf_status Open(uint32_t abi_version, const kerf_options *options,
                         kerf_model **model, kerf_error *error);
Open kerf_open_log, kerf_open_square;

static kerf_error error;

static void expect(int holds, int line) {
  if (!holds) {
    fprintf(stderr, "line %d fails; the last error: %s\n", line, error.message);
    exit(1);
  }
}
#define EXPECT(condition) expect((condition), __LINE__)

/// Returns -1 if the step fails.
static float step(kerf_session *session, float x, int64_t pick) {
  float y = 0;
  kerf_tensor inputs[] = {{&x, sizeof x, KERF_FLOAT32, 1, {1}},
                          {&pick, sizeof pick, KERF_INT64, 1, {1}}},
              output = {0};
  EXPECT(kerf_session_output_shapes(session, inputs, 2, &output, 1, &error) ==
         KERF_OK);
  EXPECT(output.bytes == sizeof y);
  output.data = &y;
  return kerf_session_run(session, inputs, 2, &output, 1, &error) == KERF_OK
             ? y
             : -1;
}

static void expectParts(kerf_session *session) {
  float past[3] = {0};
  kerf_tensor part = {.data = past, .bytes = sizeof past - 1};
  EXPECT(kerf_session_get(session, 0, &part, &error) == KERF_OUTPUT_TOO_SMALL);
  EXPECT(kerf_session_get(session, 1, &part, &error) == KERF_INVALID_ARGUMENT);
  EXPECT(kerf_session_get(session, 0, &part, &error) == KERF_OK);
  EXPECT(part.shape[0] == 3 && past[2] == 2);
  past[1] = 42;
  EXPECT(kerf_session_set(session, 0, &part, &error) == KERF_OK);
  part.dtype = KERF_INT32;
  EXPECT(kerf_session_set(session, 0, &part, &error) != KERF_OK);
  EXPECT(step(session, 0, 1) == 42);
}

/// The other library is older than sessions.
static void expectNoSessions(void) {
  kerf_model *model = NULL;
  kerf_session *session = NULL;
  EXPECT(kerf_open_square(1, NULL, &model, &error) == KERF_OK);
  kerf_seed(model, 1);
  EXPECT(kerf_state_count(model) == 0 && !kerf_state_info(model, 0));
  EXPECT(kerf_session_open(model, &session, &error) == KERF_ABI_MISMATCH);
  kerf_close(model);
}

int main(void) {
  enum { Steps = 100000 };
  kerf_model *model = NULL;
  kerf_session *first = NULL, *second = NULL;
  EXPECT(kerf_open_log(KERF_ABI_VERSION, NULL, &model, &error) == KERF_OK);
  const kerf_part_info *part = kerf_state_info(model, 0);
  EXPECT(kerf_state_count(model) == 1 && part->axis == 0);
  EXPECT(strcmp(kerf_input_info(model, part->input)->name, "past") == 0);

  EXPECT(kerf_session_open(model, &first, &error) == KERF_OK);
  for (int64_t i = 0; i < Steps; ++i) {
    int64_t earlier = i / 2;
    EXPECT(step(first, (float)i, earlier) == (float)earlier);
  }
  EXPECT(step(first, 0, Steps + 1) == -1 && strstr(error.message, "range"));
  EXPECT(kerf_session_run(first, NULL, 0, NULL, 0, &error) ==
         KERF_INVALID_ARGUMENT);
  EXPECT(kerf_session_length(first) == Steps);

  EXPECT(kerf_session_copy(first, &second, &error) == KERF_OK);
  EXPECT(kerf_session_truncate(first, 3, &error) == KERF_OK);
  expectParts(first);
  kerf_session_reset(first);
  EXPECT(kerf_session_length(first) == 0 && step(first, 7, 0) == 7);
  kerf_session_close(first);
  EXPECT(step(second, 0, Steps - 1) == Steps - 1);
  kerf_session_close(second);
  kerf_close(model);

  expectNoSessions();
  return 0;
}
