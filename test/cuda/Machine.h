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
enum class Access : u8 { Input, Output, Update, Window, Workspace };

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
void barrier(Site site);

/// Checks that the device has `bytes` at `address`, and returns the host's
/// view.
char *claim(const char *address, i64 bytes, Access access, Site site);
/// Gives the kernel `run` bytes of `whole`, from `first` and every `pitch`
/// after that.
void claimRuns(const Global &whole, i64 first, i64 run, i64 pitch);
/// Checks an access, and returns where it is.
char *touchGlobal(const Global &at, int bytes, bool isWrite, Site site);
char *touchShared(i64 offset, int bytes, bool isWrite, Site site);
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

} // namespace kerf::sim
#pragma GCC visibility pop
