#include "runtime/Session.h"

#include "runtime/State.h"

#include <inttypes.h>
#include <stdlib.h>

struct kerf_session {
  const Implementation *implementation;
  const kerf_model *model;
  kerf_context *context;
  State *state; // The context's.
};

static const char *nameOf(int64_t part) {
  return kerfManifest.inputs[kerfManifest.parts[part].info.input].name;
}

static kerf_status lackMemory(kerf_error *error) {
  return kerfFail(error, KERF_OUT_OF_MEMORY, "no memory for the state");
}

kerf_status kerfSessionOpen(const kerf_model *model, kerf_session **session,
                            kerf_error *error) {
  kerf_context *context = NULL;
  kerf_status status = kerfContextOpen(model, &context, error);
  if (status != KERF_OK)
    return status;
  *session = kerfStateOf(context) ? malloc(sizeof **session) : NULL;
  if (!*session) {
    kerfContextClose(context);
    return lackMemory(error);
  }
  **session = (kerf_session){model->implementation, model, context,
                             kerfStateOf(context)};
  return KERF_OK;
}

void kerfSessionClose(kerf_session *session) {
  kerfContextClose(session->context);
  free(session);
}

kerf_status kerfSessionCopy(kerf_session *session, kerf_session **copy,
                            kerf_error *error) {
  kerf_session *opened = NULL;
  kerf_status status = kerfSessionOpen(session->model, &opened, error);
  if (!opened)
    return status;
  status = kerfCopyState(opened->context, session->state, error);
  if (status == KERF_OK)
    *copy = opened;
  else
    kerfSessionClose(opened);
  return status;
}

//===- Steps --------------------------------------------------------------===//

static bool isOfState(int64_t tensor) {
  return kerfManifest.partOfTensor[tensor] >= 0;
}

/// Makes `all` the model's inputs and then its outputs, given those that are
/// not of the state.
static kerf_status spread(const State *state, const kerf_tensor *inputs,
                          size_t inputCount, const kerf_tensor *outputs,
                          size_t outputCount, kerf_tensor *all,
                          kerf_error *error) {
  int64_t ownInputs = kerfManifest.inputCount - kerfManifest.partCount,
          ownOutputs = kerfManifest.outputCount - kerfManifest.partCount;
  if ((int64_t)inputCount != ownInputs || (int64_t)outputCount != ownOutputs)
    return kerfFail(error, KERF_INVALID_ARGUMENT,
                    "got %zu inputs and %zu outputs, but a step has %" PRId64
                    " and %" PRId64,
                    inputCount, outputCount, ownInputs, ownOutputs);
  if ((inputCount > 0 && !inputs) || (outputCount > 0 && !outputs))
    return kerfFail(error, KERF_INVALID_ARGUMENT, "the list of %s is NULL",
                    inputCount > 0 && !inputs ? "inputs" : "outputs");
  for (int64_t i = 0; i < kerfManifest.inputCount + kerfManifest.outputCount;
       ++i)
    all[i] = isOfState(i)                  ? (kerf_tensor){0}
             : i < kerfManifest.inputCount ? *inputs++
                                           : *outputs++;
  for (int64_t part = 0; part < kerfManifest.partCount; ++part)
    all[kerfManifest.parts[part].info.input] =
        kerfDescribePart(state, part, all);
  return KERF_OK;
}

static void collectOutputs(const kerf_tensor *all, kerf_tensor *outputs) {
  for (int64_t i = kerfManifest.inputCount;
       i < kerfManifest.inputCount + kerfManifest.outputCount; ++i)
    if (!isOfState(i))
      *outputs++ = all[i];
}

static kerf_status describeOutputs(const kerf_model *model,
                                   const kerf_tensor *inputs,
                                   kerf_tensor *outputs, kerf_error *error) {
  return kerfOutputShapes(model, inputs, kerfManifest.inputCount, outputs,
                          kerfManifest.outputCount, error);
}

kerf_status kerfSessionOutputShapes(const kerf_session *session,
                                    const kerf_tensor *inputs,
                                    size_t inputCount, kerf_tensor *outputs,
                                    size_t outputCount, kerf_error *error) {
  kerf_tensor all[kerfManifest.inputCount + kerfManifest.outputCount];
  kerf_status status = spread(session->state, inputs, inputCount, outputs,
                              outputCount, all, error);
  if (status == KERF_OK)
    status = describeOutputs(session->model, all, all + kerfManifest.inputCount,
                             error);
  if (status == KERF_OK)
    collectOutputs(all, outputs);
  return status;
}

kerf_status kerfSessionRun(kerf_session *session, const kerf_tensor *inputs,
                           size_t inputCount, kerf_tensor *outputs,
                           size_t outputCount, kerf_error *error) {
  kerf_tensor all[kerfManifest.inputCount + kerfManifest.outputCount];
  kerf_status status = spread(session->state, inputs, inputCount, outputs,
                              outputCount, all, error);
  if (status != KERF_OK)
    return status;
  Part *parts = session->state->parts;
  bool wasStarted[kerfManifest.partCount + 1];
  for (int64_t i = 0; i < kerfManifest.partCount; ++i) {
    int32_t input = kerfManifest.parts[i].info.input;
    wasStarted[i] = parts[i].isStarted;
    if (status == KERF_OK && !wasStarted[i])
      status = kerfCheckShape(&all[input], input, error);
    if (status == KERF_OK && !wasStarted[i])
      status = kerfStartPart(session->context, i, all[input], error);
  }
  if (status == KERF_OK) {
    status =
        kerfStep(session->context, all, all + kerfManifest.inputCount, error);
    collectOutputs(all, outputs);
  }
  for (int64_t i = 0; status != KERF_OK && i < kerfManifest.partCount; ++i)
    parts[i].isStarted = wasStarted[i];
  return status;
}

//===- The state ----------------------------------------------------------===//

void kerfSessionReset(kerf_session *session) {
  for (int64_t part = 0; part < kerfManifest.partCount; ++part)
    session->state->parts[part].isStarted = false;
}

static int64_t lengthOf(const kerf_session *session, int64_t part) {
  return kerfDescribePart(session->state, part, NULL)
      .shape[kerfManifest.parts[part].info.axis];
}

int64_t kerfSessionLength(const kerf_session *session) {
  for (int64_t part = 0; part < kerfManifest.partCount; ++part)
    if (kerfManifest.parts[part].info.axis >= 0)
      return lengthOf(session, part);
  return 0;
}

kerf_status kerfSessionTruncate(kerf_session *session, int64_t length,
                                kerf_error *error) {
  bool grows = false;
  for (int64_t part = 0; part < kerfManifest.partCount; ++part) {
    if (kerfManifest.parts[part].isReplaced)
      return kerfFail(error, KERF_INVALID_ARGUMENT,
                      "state '%.200s' does not only grow, so it cannot be cut "
                      "back; copy the session beforehand",
                      nameOf(part));
    if (kerfManifest.parts[part].info.axis < 0)
      continue;
    grows = true;
    if (length < 0 || length > lengthOf(session, part))
      return kerfFail(error, KERF_INVALID_ARGUMENT,
                      "cannot cut state '%.200s' to a length of %" PRId64
                      ", as it has %" PRId64,
                      nameOf(part), length, lengthOf(session, part));
  }
  if (!grows)
    return kerfFail(error, KERF_INVALID_ARGUMENT,
                    "the state has no axis that grows");
  for (int64_t part = 0; part < kerfManifest.partCount; ++part) {
    kerf_tensor *now = &session->state->parts[part].now;
    if (kerfManifest.parts[part].info.axis >= 0)
      now->shape[kerfManifest.parts[part].info.axis] = length;
    now->bytes = kerfBytesOf(now);
  }
  return KERF_OK;
}

static kerf_status checkPart(size_t part, kerf_error *error) {
  if (part < (size_t)kerfManifest.partCount)
    return KERF_OK;
  return kerfFail(error, KERF_INVALID_ARGUMENT,
                  "there is no part %zu, as the state has %" PRId64, part,
                  kerfManifest.partCount);
}

kerf_status kerfSessionGet(kerf_session *session, size_t number,
                           kerf_tensor *tensor, kerf_error *error) {
  kerf_status status = checkPart(number, error);
  if (status != KERF_OK)
    return status;
  int64_t part = (int64_t)number;
  kerf_tensor given = *tensor;
  *tensor = kerfDescribePart(session->state, part, NULL);
  tensor->data = given.data;
  if (!given.data)
    return KERF_OK;
  if (given.bytes < tensor->bytes)
    return kerfFail(error, KERF_OUTPUT_TOO_SMALL,
                    "got %zu bytes, but state '%.200s' needs %zu", given.bytes,
                    nameOf(part), tensor->bytes);
  bool wasStarted = session->state->parts[part].isStarted;
  if (!wasStarted)
    status = kerfStartPart(session->context, part, *tensor, error);
  if (status == KERF_OK)
    status = kerfStorePart(session->context, part, given.data, error);
  session->state->parts[part].isStarted = wasStarted;
  return status;
}

static kerf_status setPart(kerf_context *context, int64_t part,
                           const kerf_tensor *tensor, kerf_error *error) {
  kerf_status status =
      kerfCheckShape(tensor, kerfManifest.parts[part].info.input, error);
  if (status == KERF_OK)
    status = kerfCheckBuffer("input", nameOf(part), tensor, error);
  return status == KERF_OK ? kerfLoadPart(context, part, tensor, error)
                           : status;
}

kerf_status kerfSessionSet(kerf_session *session, size_t part,
                           const kerf_tensor *tensor, kerf_error *error) {
  kerf_status status = checkPart(part, error);
  return status == KERF_OK
             ? setPart(session->context, (int64_t)part, tensor, error)
             : status;
}

//===- A run with no session ----------------------------------------------===//

/// Hands `part` to the caller as `output`, whose shape may have been late.
static kerf_status deliver(kerf_context *context, int64_t part,
                           kerf_tensor *output, kerf_error *error) {
  int32_t position = kerfManifest.parts[part].info.output;
  kerf_tensor now = kerfStateOf(context)->parts[part].now;
  now.data = output->data;
  if (!now.data || kerfIsLent(context, position, now.data)) {
    now.data = kerfLend(context, position, now.bytes);
    if (!now.data)
      return lackMemory(error);
  } else if (output->bytes < now.bytes) {
    now.bytes = output->bytes;
    *output = now;
    return kerfFail(error, KERF_OUTPUT_TOO_SMALL,
                    "output '%.200s' has %zu bytes, but came to need %zu",
                    kerfManifest.outputs[position].name, now.bytes,
                    kerfBytesOf(&now));
  } else {
    now.bytes = output->bytes;
  }
  *output = now;
  return kerfStorePart(context, part, now.data, error);
}

kerf_status kerfRunWithState(kerf_context *context, const kerf_tensor *inputs,
                             size_t inputCount, kerf_tensor *outputs,
                             size_t outputCount, kerf_error *error) {
  int64_t dimensions[kerfManifest.allDimensionCount + 1],
      sizes[kerfSizeCount()];
  kerf_status status =
      kerfMeasure(((ContextHeader *)context)->model, inputs, inputCount,
                  outputs, outputCount, dimensions, sizes, error);
  if (status != KERF_OK)
    return status;
  if (!kerfStateOf(context))
    return lackMemory(error);
  kerfDescribeOutputs(sizes, outputs);
  for (int64_t i = 0; status == KERF_OK && i < kerfManifest.partCount; ++i) {
    kerf_part_info part = kerfManifest.parts[i].info;
    status = kerfCheckBuffer("output", kerfManifest.outputs[part.output].name,
                             &outputs[part.output], error);
    if (status == KERF_OK)
      status = setPart(context, i, &inputs[part.input], error);
  }
  if (status == KERF_OK)
    status = kerfStep(context, inputs, outputs, error);
  for (int64_t i = 0; status == KERF_OK && i < kerfManifest.partCount; ++i)
    status =
        deliver(context, i, &outputs[kerfManifest.parts[i].info.output], error);
  return status;
}
