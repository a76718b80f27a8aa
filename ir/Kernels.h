// Kernels: where their results go, and which buffers they share.

#pragma once

#include "ir/Model.h"

namespace kerf {

/// One operation on the way from a kernel's loop nest to a result.
struct RouteStep {
  Operation *op;
  /// If not, the way leads from the result of `op` to an operand.
  bool isForward;
};
using Route = SmallVector<RouteStep>;

/// The value whose index space the loop nest of `kernel` covers: the anchor's
/// result, or else the first that it yields, before any `kerf.part` or
/// `kerf.tally`.
Value domainOf(KernelOp kernel);
/// How an element of that becomes one of result `number`, through maps and
/// movements; none if it does not. All ways agree, so this is any of them.
std::optional<Route> routeTo(KernelOp kernel, unsigned number);
/// The index after `step`. A stretch counts as a copy.
Index follow(const RouteStep &step, ArrayRef<SymInt> index);
/// Where the domain's element at `index` ends up in result `number`.
Index destinationOf(KernelOp kernel, unsigned number, ArrayRef<SymInt> index);

/// The operations of a kernel's body that `value` is computed by, in order.
SmallVector<Operation *> producersOf(Value value);
/// The inputs of `kernel` that they read.
SmallVector<Value> inputsBehind(KernelOp kernel, Value inside);

/// The tensors that `kernel` has in memory: its inputs, and then its results.
SmallVector<Value> tensorsOf(KernelOp kernel);
/// Those of its inputs, and of all that its body computes.
SmallVector<TensorType> typesIn(KernelOp kernel);
/// Whether any of those has a size that depends on data.
bool hasLateSize(KernelOp kernel);

/// Null unless `value` is a kernel's result of which it writes just a window.
PartOp partOf(Value value);
/// Whether `value` is a kernel's result that it adds up as it goes.
bool isTally(Value value);
bool hasTallies(KernelOp kernel);
/// The type of what is written of `value`.
TensorType writtenTypeOf(Value value);
/// The same in its buffer: `count` runs of so many `bytes`, each `pitch` bytes
/// after the one before.
struct Runs {
  SymInt first, count, bytes, pitch;
};
Runs runsOf(Value value);

/// The conv that feeds the kernel's pool, if it has both.
ConvOp innerConvOf(KernelOp kernel);

/// The input whose buffer `value` takes over; null if it has its own.
OpOperand *tiedInputOf(Value value);
/// The first of the values that are tied, one to the next, up to `value`.
Value firstOfTies(Value value);
/// Whether a loop's `body` leaves that part of its state where it found it.
bool updatesInPlace(func::FuncOp body, unsigned state);
/// Null until memory is planned, and for an argument or a constant.
StorageAttr storageOf(Value value);

} // namespace kerf
