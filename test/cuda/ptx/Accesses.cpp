// The instructions that move data between registers and memory, or from one
// memory to another.

#include "test/cuda/Block.h"
#include "test/cuda/ptx/Decoder.h"

#include <cstring>

namespace kerf::sim::ptx {
namespace {

/// A generic address in another block's shared memory has that one's rank, plus
/// 1, in the bits from this one on.
constexpr int rankShift = 40;
constexpr u64 spaceMask = 3ULL << 60;

/// None if the instruction takes generic addresses.
std::optional<Space> takeSpace(Decoder &decoder) {
  std::string_view name = decoder.takeAny(
      {"global", "const", "shared", "shared::cta", "local", "param"});
  if (name.empty())
    return std::nullopt;
  return name == "global" || name == "const" ? GlobalSpace
         : name.starts_with("shared")        ? SharedSpace
                                             : LocalSpace;
}

u64 genericAddress(Frame &frame, const Argument &address,
                   std::optional<Space> space) {
  if (space == SharedSpace)
    return SharedSpace + u32(sharedOffset(frame, address));
  return frame[address.slots[0]] + address.offset + space.value_or(GlobalSpace);
}

enum class Use : uint8_t { Read, ReadConstant, Write };

char *within(const std::vector<char> &memory, u64 offset, int bytes,
             Site site) {
  if (offset + bytes > memory.size())
    fault(site, "a thread's own memory out of bounds, at %llu", offset);
  return const_cast<char *>(&memory[offset]);
}

char *touch(Frame &frame, u64 address, int bytes, Use use, Site site) {
  u64 offset = address & ~spaceMask;
  bool isWrite = use == Use::Write;
  switch (address & spaceMask) {
  case SharedSpace:
    return touchShared(i32(offset), int(offset >> rankShift) - 1, bytes,
                       isWrite, site);
  case LocalSpace:
    return within(frame.local, offset, bytes, site);
  case ModuleSpace:
    return within(frame.module.tables, offset, bytes, site);
  default:
    Global at = locate(address, isWrite, site);
    // The assembler may move such a load above the wait for the kernel before.
    if (use == Use::ReadConstant && at.access != Access::Constant &&
        Block::current().grid.startsEarly)
      fault(site, "reads what may change as if it were constant");
    return touchGlobal(at, bytes, isWrite, site);
  }
}

Action loadOrStore(Decoder &decoder) {
  bool isStore = decoder.statement.opcode == "st";
  std::optional<Space> space = takeSpace(decoder);
  Use use = isStore              ? Use::Write
            : decoder.take("nc") ? Use::ReadConstant
                                 : Use::Read;
  decoder.ignore({"ca", "cg", "volatile", "v2", "v4"});
  Type type = decoder.takeType();
  return [=, site = decoder.site, address = decoder.operand(!isStore),
          slots = decoder.operand(isStore).slots](Frame &f) {
    int bytes = type.bits / 8;
    char *at = touch(f, genericAddress(f, address, space),
                     bytes * int(slots.size()), use, site);
    for (int slot : slots) {
      if (isStore) {
        std::memcpy(at, &f[slot], bytes);
      } else {
        std::memcpy(&f[slot], at, bytes);
        f[slot] = type.extend(f[slot]);
      }
      at += bytes;
    }
  };
}

Action convertAddress(Decoder &decoder) {
  bool isToSpace = decoder.take("to");
  u64 base = takeSpace(decoder).value_or(GlobalSpace);
  decoder.need({"u64"});
  return [=, d = decoder.slot(0), a = decoder.slot(1)](Frame &f) {
    f[d] = isToSpace ? f[a] - base : f[a] + base;
  };
}

Action mapToBlock(Decoder &decoder) {
  decoder.need({"u64"});
  return [d = decoder.slot(0), a = decoder.slot(1), rank = decoder.slot(2)](
             Frame &f) { f[d] = f[a] + (u64(u32(f[rank]) + 1) << rankShift); };
}

Action atomic(Decoder &decoder) {
  decoder.need({"global", "inc", "u32"});
  return [site = decoder.site, d = decoder.slot(0),
          address = decoder.operand(1), last = decoder.slot(2)](Frame &f) {
    f[d] = arrive(locate(genericAddress(f, address, {}), true, site),
                  int(f[last]) + 1, site);
  };
}

Action anyFence(Decoder &decoder) {
  if (decoder.take("proxy")) {
    decoder.need({"async"});
    decoder.ignore({"shared::cta"});
    return [](Frame &) { fenceProxy(); };
  }
  if (decoder.take("mbarrier_init")) {
    decoder.need({"release", "cluster"});
    return {};
  }
  decoder.ignore({"sc", "acq_rel"});
  if (decoder.takeAny({"gl", "gpu"}).empty())
    decoder.reject();
  return [](Frame &) { fence(); };
}

//===- Asynchronous copies ------------------------------------------------===//

Action copyByThread(Decoder &decoder) {
  if (decoder.take("commit_group"))
    return [](Frame &) { commitCopies(); };
  if (decoder.take("wait_group"))
    return [site = decoder.site, pending = decoder.slot(0)](Frame &f) {
      awaitCopies(int(f[pending]), site);
    };
  decoder.need({"shared", "global"});
  decoder.ignore({"ca", "cg"});
  return [site = decoder.site, to = decoder.operand(0),
          from = decoder.operand(1), size = decoder.slot(2),
          given = decoder.slot(decoder.count() - 1)](Frame &f) {
    int bytes = int(f[size]);
    u64 address = genericAddress(f, from, {});
    if (address % bytes != 0)
      fault(site, "misaligned global address: %d bytes", bytes);
    if (u32(f[given]) % bytes != 0)
      fault(site, "only whole copies and empty ones are simulated");
    copyAsync(sharedOffset(f, to),
              u32(f[given]) ? touch(f, address, bytes, Use::Read, site)
                            : nullptr,
              bytes, site);
  };
}

/// An operand such as `[map, {x, y}]`, with any offsets of a tap.
struct Box {
  Box(Frame &frame, const Argument &operand, const std::vector<int> &tapSlots,
      Site site) {
    std::memcpy(
        static_cast<void *>(&map),
        touch(frame, frame[operand.slots[0]], sizeof(u64), Use::Read, site),
        sizeof(u64));
    for (size_t i = 1; i < operand.slots.size(); ++i)
      at.push_back(int(frame[operand.slots[i]]));
    for (int slot : tapSlots)
      tap.push_back(u16(frame[slot]));
  }
  Corner corner() const {
    return {int(at.size()), at.data(), tap.empty() ? nullptr : tap.data()};
  }

  const TensorMap *map = nullptr;
  std::vector<int> at, tap;
};

Action copyByEngine(Decoder &decoder) {
  Site site = decoder.site;
  if (decoder.take("commit_group"))
    return [](Frame &) { commitStores(); };
  if (decoder.take("wait_group")) {
    decoder.ignore({"read"});
    return
        [pending = decoder.slot(0)](Frame &f) { awaitStores(int(f[pending])); };
  }
  decoder.need({"tensor", "global"});
  decoder.takeNumber("", "d", 0);
  decoder.ignore({"shared::cta", "shared::cluster", "tile"});
  if (decoder.take("prefetch"))
    return decoder.need({"L2"}), Action();
  if (decoder.take("bulk_group"))
    return [=, to = decoder.operand(0), from = decoder.operand(1)](Frame &f) {
      Box box(f, to, {}, site);
      storeBox(sharedOffset(f, from), *box.map, box.corner(), site);
    };
  decoder.need({"mbarrier::complete_tx::bytes"});
  return [=, to = decoder.operand(0), from = decoder.operand(1),
          barrier = decoder.operand(2),
          tap = decoder.take("im2col") ? decoder.operand(3).slots
                                       : std::vector<int>()](Frame &f) {
    Box box(f, from, tap, site);
    copyBox(sharedOffset(f, to), *box.map, sharedOffset(f, barrier),
            box.corner(), site);
  };
}

} // namespace

Meanings accesses() {
  return {
      {"ld", loadOrStore},
      {"st", loadOrStore},
      {"cvta", convertAddress},
      {"mapa", mapToBlock},
      {"atom", atomic},
      {"membar", anyFence},
      {"fence", anyFence},
      {"prefetch", [](Decoder &d) { return d.need({"tensormap"}), Action(); }},
      {"cp", [](Decoder &d) {
         d.need({"async"});
         return d.take("bulk") ? copyByEngine(d) : copyByThread(d);
       }}};
}

} // namespace kerf::sim::ptx
