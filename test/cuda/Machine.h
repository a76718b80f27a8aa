// What a kernel that was compiled against Twin.h asks of the simulator. Each
// call is on behalf of the thread that is running. It includes no library, as
// each kernel is compiled with it.

#pragma once

#include "codegen/cuda/Portable.cuh"

#pragma GCC visibility push(default)
namespace kerf::sim {

/// The place of a call in the kernel's source.
struct Site {
  int line, column;
};

/// An `Update` starts from what is there. A `Window` is some runs of its
/// tensor.
enum class Access : u8 { Constant, Input, Output, Update, Window, Workspace };

/// Where a thread has come to in one tensor, or the like.
struct Global {
  char *begin;
  i64 bytes, offset;
  Access access;
};

enum class Operand : u8 { F16, BF16, TF32 };

/// Ends the launch, and says why.
[[noreturn]] __attribute__((format(printf, 2, 3))) void
fault(Site site, const char *format, ...);

int threadNumber();
int blockNumber();
int blockCount();
void barrier(Site site);
void awaitPredecessor();

/// Checks that the device has `bytes` at `address`, and returns the host's
/// view.
char *claim(const char *address, i64 bytes, Access access, Site site);
/// Gives the kernel `run` bytes of `whole`, from `first` and every `pitch`
/// after that.
void claimRuns(const Global &whole, i64 first, i64 run, i64 pitch);
/// Checks an access, and returns where it is.
char *touchGlobal(const Global &at, int bytes, bool isWrite, Site site);
/// The same for any run of one of the kernel's inputs.
const char *readInput(u64 address, i64 bytes, Site site);
/// `rank` is that of a block in the cluster, or negative for this one.
char *touchShared(i64 offset, int rank, int bytes, bool isWrite, Site site);
void fence();
int arrive(const Global &counter, int count, Site site);

/// `from` is null for zeros.
void copyAsync(i64 to, const char *from, int bytes, Site site);
void commitCopies();
void awaitCopies(int pending, Site site);

/// A warp does each of these together. They replace `registers` by the result.
void exchange(u64 *registers, int mask, Site site);
void loadMatrices(u32 *registers, i64 row, bool isTransposed, Site site);
/// `registers` are those of c, then a, then b.
void mma(u32 *registers, Operand operand, Site site);

//===- sm_90a -------------------------------------------------------------===//

void warpBarrier(Site site);
void clusterBarrier(Site site);
void initBarrier(i64 barrier, int arrivals, Site site);
/// Also tells it to expect `bytes`.
void arriveAt(i64 barrier, int bytes, Site site);
void awaitPhase(i64 barrier, int parity, Site site);

struct TensorMap;
/// `tap` is null unless the map is of a conv's windows.
void copyBox(i64 to, const TensorMap &map, i64 barrier, int rank,
             const int *corner, const int *tap, Site site);

struct GroupProduct {
  float *sums;
  u64 lhs, rhs; // Descriptors.
  int columns;
  bool isDepthByColumns;
  Operand operand;
};
void beginProducts();
void groupMma(GroupProduct product, Site site);
void commitProducts();
void awaitProducts(int pending, Site site);
/// Other instructions than products use the sums.
void touchSums(Site site);

} // namespace kerf::sim
#pragma GCC visibility pop
