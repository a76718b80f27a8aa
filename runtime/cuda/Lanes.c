// 1. In order, each command finds the last one of each lane that it conflicts
//    with, and takes the lane where it would wait for the least else.
// 2. They are issued, with an event for each wait across lanes.

#include "runtime/cuda/Lanes.h"

#include "runtime/cuda/Launch.h"

#include <stdlib.h>

/// Steps are numbered from 1. Step 0 is all that came before the stretch.
typedef struct Step {
  const Command *command;
  int lane;
  size_t previous; // In its lane.
  /// For each lane: the last step that has ended when this one has, and the one
  /// that it must wait for to be sure of that, or 0.
  size_t follows[LaneCount], waits[LaneCount];
  bool isAwaited;
  CudaEvent ended;
} Step;

static void issue(const Lanes *lanes, Calls *calls, const Command *command,
                  int lane, CudaStream stream, bool mayStartEarly) {
  const Region *regions = kerfRegionsOf(command);
  if (command->kernel == CopyCommand) {
    CU(calls, cuMemcpyAsync, (void *)regions[1].first, regions[0].first,
       regions[0].bytes, stream);
    return;
  }
  int64_t firstFault =
      lanes->resources->program->kernels[command->kernel].firstFault;
  kerfLaunchOn(
      stream, calls, lanes->resources, command->kernel, command->taskCount,
      (Arguments){.buffers = kerfBuffersOf(command),
                  .bufferCount = command->bufferCount,
                  .scratch = command->scratch
                                 ? command->scratch
                                 : lanes->scratch + lane * lanes->scratchBytes,
                  .counters = lanes->counters + (size_t)lane * CounterBytes,
                  .faults = lanes->faults ? lanes->faults + firstFault : NULL,
                  .dimensions = kerfDimensionsOf(command),
                  .mayStartEarly = mayStartEarly});
}

void kerfIssue(const Lanes *lanes, Calls *calls, const Commands *commands,
               CudaStream stream) {
  const Command *command = (const Command *)commands->bytes;
  for (size_t i = 0; i < commands->count; ++i) {
    issue(lanes, calls, command, 0, stream, true);
    command = kerfNextCommand(command);
  }
}

//===- Planning -----------------------------------------------------------===//

static void follow(size_t *follows, const Step *earlier) {
  for (int lane = 0; lane < LaneCount; ++lane)
    if (earlier->follows[lane] > follows[lane])
      follows[lane] = earlier->follows[lane];
}

/// Of the lanes whose last step it follows anyway, the one that was used last:
/// it can start early behind that. Else the one that has waited longest.
static int chooseLane(const Step *step, const size_t *tails) {
  int free = -1, oldest = 0;
  for (int lane = 0; lane < LaneCount; ++lane) {
    if (step->follows[lane] == tails[lane] &&
        (free < 0 || tails[lane] > tails[free]))
      free = lane;
    if (tails[lane] < tails[oldest])
      oldest = lane;
  }
  return free < 0 ? oldest : free;
}

/// `tails` has the last step of each lane.
static void plan(Step *steps, size_t number, size_t *tails) {
  Step *step = &steps[number];
  for (size_t earlier = number - 1; earlier > 0; --earlier) {
    const Step *other = &steps[earlier];
    if (earlier > step->follows[other->lane] &&
        kerfConflict(other->command, step->command)) {
      step->waits[other->lane] = earlier;
      follow(step->follows, other);
    }
  }
  step->lane = chooseLane(step, tails);
  step->previous = tails[step->lane];
  const Step *previous = &steps[step->previous];
  for (int lane = 0; lane < LaneCount; ++lane) {
    if (step->waits[lane] <= previous->follows[lane])
      step->waits[lane] = 0;
    else
      steps[step->waits[lane]].isAwaited = true;
  }
  follow(step->follows, previous);
  step->follows[step->lane] = tails[step->lane] = number;
}

//===- Issuing ------------------------------------------------------------===//

static void signalEnd(Step *step, Calls *calls, CudaStream stream) {
  if (!step->isAwaited)
    return;
  if (!CU(calls, cuEventCreate, &step->ended, CudaEventNoTiming))
    step->ended = NULL;
  CU(calls, cuEventRecord, step->ended, stream);
}

static void issueStep(Lanes *lanes, Calls *calls, Step *steps, Step *step) {
  CudaStream *stream = &lanes->streams[step->lane];
  bool opensLane = step->lane > 0 && step->previous == 0, waits = opensLane;
  if (opensLane && !*stream &&
      !CU(calls, cuStreamCreate, stream, CudaStreamNonBlocking))
    *stream = NULL;
  if (opensLane)
    CU(calls, cuStreamWaitEvent, *stream, steps[0].ended, 0);
  for (int lane = 0; lane < LaneCount; ++lane)
    if (step->waits[lane])
      waits = CU(calls, cuStreamWaitEvent, *stream,
                 steps[step->waits[lane]].ended, 0);
  // Drivers differ in which edges between streams may be programmatic.
  issue(lanes, calls, step->command, step->lane, *stream, !waits);
  signalEnd(step, calls, *stream);
}

void kerfIssueSideBySide(Lanes *lanes, Calls *calls, const Commands *commands,
                         CudaStream stream) {
  Step *steps = calloc(commands->count + 1, sizeof *steps);
  if (!steps) {
    kerfDriverFail(calls, KERF_OUT_OF_MEMORY, "no memory for the launches");
    return;
  }
  size_t tails[LaneCount] = {0};
  for (size_t number = 1; number <= commands->count; ++number) {
    steps[number].command = number == 1
                                ? (const Command *)commands->bytes
                                : kerfNextCommand(steps[number - 1].command);
    plan(steps, number, tails);
  }
  for (int lane = 1; lane < LaneCount; ++lane)
    if (tails[lane])
      steps[0].isAwaited = steps[tails[lane]].isAwaited = true;

  lanes->streams[0] = stream;
  signalEnd(&steps[0], calls, stream);
  for (size_t number = 1; number <= commands->count; ++number)
    issueStep(lanes, calls, steps, &steps[number]);
  for (int lane = 1; lane < LaneCount; ++lane)
    if (tails[lane] > steps[tails[0]].follows[lane])
      CU(calls, cuStreamWaitEvent, stream, steps[tails[lane]].ended, 0);
  for (size_t number = 0; number <= commands->count; ++number)
    if (steps[number].ended)
      CU_ANYWAY(calls, cuEventDestroy, steps[number].ended);
  free(steps);
}

void kerfLanesClose(Lanes *lanes, Calls *calls) {
  for (int lane = 1; lane < LaneCount; ++lane)
    if (lanes->streams[lane])
      CU_ANYWAY(calls, cuStreamDestroy, lanes->streams[lane]);
}
