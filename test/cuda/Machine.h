// What a kernel asks of the simulator, whether its source was compiled against
// Twin.h or its PTX is interpreted. Each call is on behalf of the thread that
// is running. It includes no library, as each kernel is compiled with it.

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

enum class Operand : u8 { F16, BF16, TF32, S8, U8 };

/// Ends the launch, and says why.
[[noreturn]] __attribute__((format(printf, 2, 3))) void
fault(Site site, const char *format, ...);

int threadNumber();
int blockNumber();
int blockCount();
void barrier(Site site);
void awaitPredecessor();
/// A kernel's later phases find their results as the earlier ones left them.
void beginPhase(i64 phase);

/// Checks that the device has `bytes` at `address`, and returns the host's
/// view.
char *claim(const char *address, i64 bytes, Access access, Site site);
/// Gives the kernel `run` bytes of `whole`, from `first` and every `pitch`
/// after that.
void claimRuns(const Global &whole, i64 first, i64 run, i64 pitch);
/// Checks an access, and returns where it is.
char *touchGlobal(const Global &at, int bytes, bool isWrite, Site site);
/// For code that has claimed nothing: `address` in its whole allocation, which
/// is a constant if no kernel has ever written it.
Global locate(u64 address, bool isWrite, Site site);
/// Checks an access of the copy engine, and returns where it is.
char *touchForEngine(u64 address, int bytes, bool isWrite, Site site);
/// `rank` is that of a block in the cluster, or negative for this one.
char *touchShared(i64 offset, int rank, int bytes, bool isWrite, Site site);
void fence();
int arrive(const Global &counter, int count, Site site);

/// `from` is null for zeros.
void copyAsync(i64 to, const char *from, int bytes, Site site);
void commitCopies();
void awaitCopies(int pending, Site site);

/// A warp does each of these together. They replace `registers` by the result.
void shuffle(u64 *registers, int sourceLane, Site site);
void ballot(u32 *registers, Site site);
/// The first `count` times eight lanes give a `row`.
void loadMatrices(u32 *registers, int count, i64 row, bool isTransposed,
                  Site site);
void storeMatrices(u32 *registers, int count, i64 row, bool isTransposed,
                   Site site);
/// `registers` are those of c, then a, then b.
void mma(u32 *registers, Operand lhs, Operand rhs, Site site);

//===- sm_90a -------------------------------------------------------------===//

void warpBarrier(Site site);
void clusterBarrier(Site site);
void initBarrier(i64 barrier, int arrivals, Site site);
/// Also tells it to expect `bytes`.
void arriveAt(i64 barrier, int bytes, Site site);
void awaitPhase(i64 barrier, int parity, Site site);

void fenceProxy();

struct TensorMap;
struct Corner {
  int rank;
  const int *at;
  const int *tap; // Null unless the map is of a conv's windows.
};
void copyBox(i64 to, const TensorMap &map, i64 barrier, Corner corner,
             Site site);
void storeBox(i64 from, const TensorMap &map, Corner corner, Site site);
void commitStores();
void awaitStores(int pending);

struct GroupProduct {
  float *sums;
  u64 lhs, rhs; // Descriptors.
  int columns;
  bool isDepthByColumns;
  Operand operand;
  bool adds;
  const u32 *lhsWords; // If not null, they replace that descriptor.
};
void beginProducts();
void groupMma(GroupProduct product, Site site);
void commitProducts();
void awaitProducts(int pending, Site site);
/// Other instructions than products use the sums.
void touchSums(Site site);

} // namespace kerf::sim
#pragma GCC visibility pop
