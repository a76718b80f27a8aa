// The instructions that threads do together, or that wait for others.

#include "test/cuda/Grid.h"
#include "test/cuda/ptx/Decoder.h"

#include <array>

namespace kerf::sim::ptx {
namespace {

/// Enough for the sums of a warpgroup's widest product.
using Words = std::array<u32, 128>;

u32 *gather(Frame &frame, const std::vector<int> &slots, u32 *words) {
  for (int slot : slots)
    *words++ = u32(frame[slot]);
  return words;
}

void scatter(Frame &frame, const std::vector<int> &slots, const u32 *words) {
  for (int slot : slots)
    frame[slot] = *words++;
}

void expectWholeWarp(u64 members, Site site) {
  if (u32(members) != ~0U)
    fault(site, "only instructions of a whole warp are simulated");
}

//===- Barriers -----------------------------------------------------------===//

Action anyBarrier(Decoder &decoder) {
  Site site = decoder.site;
  decoder.ignore({"aligned"});
  if (decoder.take("cluster")) {
    // Kerf's kernels do nothing between the two halves.
    if (decoder.take("arrive"))
      return {};
    decoder.need({"wait"});
    return [=](Frame &) { clusterBarrier(site); };
  }
  decoder.need({"sync"});
  if (decoder.count() != 1)
    decoder.reject();
  if (decoder.take("warp"))
    return [=, members = decoder.slot(0)](Frame &f) {
      expectWholeWarp(f[members], site);
      warpBarrier(site);
    };
  return [=](Frame &) { barrier(site); };
}

Action barrierInMemory(Decoder &decoder) {
  Site site = decoder.site;
  decoder.need({"b64"});
  decoder.ignore({"shared", "shared::cta"});
  if (decoder.take("inval"))
    return {};
  if (decoder.take("init"))
    return [=, at = decoder.operand(0), count = decoder.slot(1)](Frame &f) {
      initBarrier(sharedOffset(f, at), int(f[count]), site);
    };
  Argument at = decoder.operand(1);
  if (decoder.take("arrive")) {
    int bytes = decoder.take("expect_tx") ? decoder.slot(2) : -1;
    if (bytes < 0 && decoder.count() != 2)
      decoder.reject();
    return [=](Frame &f) {
      arriveAt(sharedOffset(f, at), bytes < 0 ? 0 : int(f[bytes]), site);
    };
  }
  // A GPU may give up, and the kernel then asks again. Here it waits.
  decoder.need({"try_wait", "parity"});
  return [=, d = decoder.slot(0), parity = decoder.slot(2)](Frame &f) {
    awaitPhase(sharedOffset(f, at), int(f[parity] & 1), site);
    f[d] = 1;
  };
}

Action betweenKernels(Decoder &decoder) {
  if (decoder.take("launch_dependents"))
    return {};
  decoder.need({"wait"});
  return [](Frame &) { awaitPredecessor(); };
}

//===- Warps --------------------------------------------------------------===//

Action shuffleLanes(Decoder &decoder) {
  decoder.need({"sync", "b32"});
  bool isButterfly = decoder.takeAny({"bfly", "idx"}) == "bfly";
  return [=, site = decoder.site, results = decoder.operand(0).slots,
          a = decoder.slot(1), b = decoder.slot(2), clamp = decoder.slot(3),
          members = decoder.slot(4)](Frame &f) {
    expectWholeWarp(f[members], site);
    if (u32(f[clamp]) != warpLanes - 1)
      fault(site, "only shuffles over a whole warp are simulated");
    u64 value = f[a], source = isButterfly ? f[LaneNumber] ^ f[b] : f[b];
    shuffle(&value, int(source % warpLanes), site);
    f[results.back()] = 1; // Any second result says that the lane exists.
    f[results.front()] = value;
  };
}

Action vote(Decoder &decoder) {
  decoder.need({"sync", "ballot", "b32"});
  return [site = decoder.site, d = decoder.slot(0), a = decoder.operand(1),
          members = decoder.slot(2)](Frame &f) {
    expectWholeWarp(f[members], site);
    u32 votes = bool(f[a.slots[0]] & 1) != a.isNegated;
    ballot(&votes, site);
    f[d] = votes;
  };
}

/// A GPU may elect any lane.
Action elect(Decoder &decoder) {
  constexpr u64 elected = 5;
  decoder.need({"sync"});
  return [results = decoder.operand(0).slots](Frame &f) {
    f[results.front()] = elected;
    f[results.back()] = f[LaneNumber] == elected;
  };
}

//===- Tensor cores -------------------------------------------------------===//

Action moveMatrices(Decoder &decoder) {
  bool isStore = decoder.statement.opcode == "stmatrix",
       isTransposed = decoder.take("trans");
  decoder.need({"sync", "aligned", "m8n8", "shared", "b16"});
  int count = decoder.takeNumber("x", "", 1);
  return [=, site = decoder.site, row = decoder.operand(!isStore),
          slots = decoder.operand(isStore).slots](Frame &f) {
    std::array<u32, 4> words{};
    gather(f, slots, words.data());
    (isStore ? storeMatrices : loadMatrices)(
        words.data(), count, sharedOffset(f, row), isTransposed, site);
    scatter(f, slots, words.data());
  };
}

Operand takeOperand(Decoder &decoder) {
  Type type = decoder.takeType();
  if (type.bits == 8)
    return type.kind == Type::Signed ? Operand::S8 : Operand::U8;
  return type.kind == Type::TF32     ? Operand::TF32
         : type.kind == Type::BFloat ? Operand::BF16
                                     : Operand::F16;
}

Action multiply(Decoder &decoder) {
  decoder.need({"sync", "aligned", "row", "col"});
  // No test's sums come near to overflowing with it.
  decoder.ignore({"satfinite"});
  Type sums = decoder.takeType();
  Operand lhs = takeOperand(decoder), rhs = takeOperand(decoder);
  decoder.takeType();
  decoder.need({sums.isInteger()       ? "m16n8k32"
                : lhs == Operand::TF32 ? "m16n8k8"
                                       : "m16n8k16"});
  if (sums.bits != 32)
    decoder.reject();
  return [=, site = decoder.site, all = decoder.statement.operands](Frame &f) {
    std::array<u32, 10> words{};
    u32 *next = words.data();
    for (int number : {3, 1, 2})
      next = gather(f, all[number].slots, next);
    mma(words.data(), lhs, rhs, site);
    scatter(f, all[0].slots, words.data());
  };
}

/// Its operands are the sums, a, b, whether to add, the signs of a and b, and
/// whether each that is in memory has its depth first.
Action multiplyAsGroup(Decoder &decoder) {
  decoder.need({"f32"});
  int columns = decoder.takeNumber("m64n", "k16", 0);
  Operand operand = takeOperand(decoder);
  if (takeOperand(decoder) != operand ||
      std::ssize(decoder.operand(0).slots) != columns / 2)
    decoder.reject();
  return [=, site = decoder.site, all = decoder.statement.operands](Frame &f) {
    auto value = [&](size_t number) { return f[all[number].slots[0]]; };
    bool hasLhs = all[1].slots.size() > 1;
    if (value(4) != 1 || value(5) != 1 || (!hasLhs && value(6) != 0))
      fault(site, "negated operands and a transposed lhs are not simulated");
    Words sums, lhs;
    gather(f, all[0].slots, sums.data());
    gather(f, all[1].slots, lhs.data());
    groupMma({.sums = reinterpret_cast<float *>(sums.data()),
              .lhs = hasLhs ? 0 : value(1),
              .rhs = value(2),
              .columns = columns,
              .isDepthByColumns = value(all.size() - 1) != 0,
              .operand = operand,
              .adds = bool(value(3) & 1),
              .lhsWords = hasLhs ? lhs.data() : nullptr},
             site);
    scatter(f, all[0].slots, sums.data());
  };
}

/// Interpreter.cpp checks the uses of its registers.
Action ofWarpgroup(Decoder &decoder) {
  decoder.need({"sync", "aligned"});
  if (decoder.take("fence"))
    return {};
  if (decoder.take("commit_group"))
    return [](Frame &) { commitProducts(); };
  if (decoder.take("wait_group"))
    return [site = decoder.site, pending = decoder.slot(0)](Frame &f) {
      awaitProducts(int(f[pending]), site);
    };
  decoder.need({"mma_async"});
  return multiplyAsGroup(decoder);
}

Action moveRegisters(Decoder &decoder) {
  decoder.ignore({"inc", "dec", "sync", "aligned", "u32"});
  return {};
}

} // namespace

Meanings collectives() {
  return {{"bar", anyBarrier},
          {"barrier", anyBarrier},
          {"mbarrier", barrierInMemory},
          {"griddepcontrol", betweenKernels},
          {"shfl", shuffleLanes},
          {"vote", vote},
          {"elect", elect},
          {"ldmatrix", moveMatrices},
          {"stmatrix", moveMatrices},
          {"mma", multiply},
          {"wgmma", ofWarpgroup},
          {"setmaxnreg", moveRegisters}};
}

} // namespace kerf::sim::ptx
