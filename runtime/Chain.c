// For each band of the last link:
//
//     from the last link to the first, find the lines that its readers want
//     from the first to the last, drop the lines that are no longer wanted,
//       and compute those that are missing
//
// A thread whose last task was the band above holds the lines that the two
// share. Any other thread computes them again.
//
// Kernels index whole tensors, and know nothing of this. Each is given the
// address at which a tensor would begin if all of it were there.

#include "runtime/Chain.h"

#include <string.h>
#include <time.h>

typedef struct Lines {
  int64_t begin, end;
} Lines;

/// What a thread has done so far.
typedef struct Progress {
  int64_t nextTask;
  Lines held[MaxLinks];
  double seconds[MaxLinks];
} Progress;
_Static_assert(sizeof(Progress) <= ChainHeaderBytes, "the bands come next");

static int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
static int64_t most(int64_t a, int64_t b) { return a > b ? a : b; }

static Progress *progressIn(const ChainRun *run, void *scratch) {
  return (Progress *)((char *)scratch + run->scratchBytes -
                      run->call->scratchBytes);
}

static int64_t bandsOfImage(const ChainCall *call) {
  int64_t height = call->links[call->linkCount - 1].height;
  return (height + call->bandLines - 1) / call->bandLines;
}

int64_t kerfChainTasks(const ChainCall *call) {
  return call->images * bandsOfImage(call);
}

void kerfChainBegin(const ChainRun *run, void *scratch) {
  memset(progressIn(run, scratch), 0, sizeof(Progress));
}

double kerfChainSeconds(const ChainRun *run, void *scratch, int64_t link) {
  return progressIn(run, scratch)->seconds[link];
}

double kerfSeconds(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

/// `lines`, within the image of `link` and in whole granules.
static Lines fitTo(const ChainLink *link, Lines lines) {
  int64_t granule = link->granule;
  return (Lines){least(most(lines.begin, 0), link->height) / granule * granule,
                 least((most(lines.end, 0) + granule - 1) / granule * granule,
                       link->height)};
}

static Lines missingOf(Lines wanted, Lines held) {
  return (Lines){most(wanted.begin, held.end), wanted.end};
}

/// A reader with nothing to do still keeps the lines that it will start on.
static void findWanted(const ChainCall *call, const Lines *held, int64_t band,
                       Lines *wanted) {
  int64_t last = call->linkCount - 1;
  for (int64_t link = 0; link < last; ++link)
    wanted[link] = (Lines){INT64_MAX, 0};
  wanted[last] =
      fitTo(&call->links[last],
            (Lines){band * call->bandLines, (band + 1) * call->bandLines});
  for (int64_t i = call->readCount - 1; i >= 0; --i) {
    const ChainRead *read = &call->reads[i];
    Lines missing = missingOf(wanted[read->reader], held[read->reader]);
    Lines needed = fitTo(
        &call->links[read->writer],
        (Lines){missing.begin * read->stride - read->before,
                (missing.end - 1) * read->stride - read->before + read->span});
    Lines *all = &wanted[read->writer];
    all->begin = least(all->begin, needed.begin);
    if (missing.begin < missing.end)
      all->end = most(all->end, needed.end);
  }
}

/// Makes `band` begin with the `wanted` lines, and returns where the image
/// would.
static uintptr_t slide(char *band, int64_t lineBytes, Lines wanted,
                       Lines *held) {
  if (wanted.begin < held->end && wanted.begin > held->begin)
    memmove(band, band + (wanted.begin - held->begin) * lineBytes,
            (held->end - wanted.begin) * lineBytes);
  *held = (Lines){wanted.begin, most(held->end, wanted.end)};
  return (uintptr_t)band - wanted.begin * lineBytes;
}

void kerfChainTask(void *const *argument, const int64_t *dimensions,
                   void *scratch, int64_t task) {
  const ChainRun *run = (const ChainRun *)argument;
  const ChainCall *call = run->call;
  Progress *progress = progressIn(run, scratch);
  int64_t image = task / bandsOfImage(call), band = task % bandsOfImage(call);
  if (band == 0 || task != progress->nextTask)
    memset(progress->held, 0, sizeof progress->held);
  progress->nextTask = task + 1;
  Lines wanted[MaxLinks];
  findWanted(call, progress->held, band, wanted);

  uintptr_t buffers[call->bufferCount];
  memcpy(buffers, (const void *)call->buffers, sizeof buffers);
  Margins *margins = &((ScratchHeader *)scratch)->margins;
  for (int64_t number = 0; number < call->linkCount; ++number) {
    const ChainLink *link = &call->links[number];
    Lines missing = missingOf(wanted[number], progress->held[number]);
    if (number < call->linkCount - 1)
      buffers[link->result] =
          slide((char *)progress + link->band, link->lineBytes, wanted[number],
                &progress->held[number]) -
          image * link->height * link->lineBytes;
    for (int64_t i = 0; i < call->readCount; ++i)
      if (call->reads[i].writer == number)
        buffers[call->reads[i].buffer] = buffers[link->result];
    if (missing.begin >= missing.end)
      continue;
    *margins = (Margins){missing.begin, link->height - missing.end};
    double begin = run->isTimed ? kerfSeconds() : 0;
    run->kernels[link->kernel]((void *const *)&buffers[link->firstBuffer],
                               dimensions, scratch, image);
    if (run->isTimed)
      progress->seconds[number] += kerfSeconds() - begin;
  }
  *margins = (Margins){0};
}
