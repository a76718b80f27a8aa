// Each run of kernels that could be a chain is priced at each size of band: the
// traffic that it keeps in a nearer cache, less what small bands cost. Dynamic
// programming then cuts the model into the runs that save most. The tuner has
// the last word on each of those, and on the runs between them that come near
// to saving something.

#include "codegen/cpu/Chaining.h"

#include "codegen/library/Description.h"
#include "ir/Chain.h"
#include "ir/Decisions.h"
#include "runtime/Program.h"

#include <numeric>

namespace kerf::cpu {
namespace {

/// The lines that `kernel` computes together; 0 if it cannot be in a chain.
int64_t granuleOf(KernelOp kernel, const Target &target) {
  // The host picks between two forms of a kernel that has a stretch.
  if (hasLateSize(kernel) || !kernel.getOps<StretchOp>().empty())
    return 0;
  Schedule schedule = *Schedule::of(kernel);
  return findGenerator(target, schedule.generator)
      ->bandGranule(kernel, schedule);
}

/// Whether the host has nothing to do between the two.
bool areAdjacent(KernelOp first, KernelOp second) {
  Operation *op = first->getNextNode();
  while (isa<GraphOp, JoinOp>(op))
    op = op->getNextNode();
  return op == second;
}

/// What a chain saves, in cycles of all threads, at typical sizes.
class Savings {
public:
  /// For a batch that is so many `times` as large, and beyond `minGain` of the
  /// kernels' time.
  Savings(const Chain &chain, const Target &target, WeightAnalysis &weights,
          double minGain, double times = 1)
      : target(target), minGain(minGain), threads(double(target.threads)),
        times(times),
        images(times * std::max(double(chain.images.typical()), 1.0)) {
    for (auto [link, reach] : llvm::zip(chain.links, chain.reaches()))
      links.push_back(describe(link, reach, weights));
    for (size_t writer = 0; writer + 1 < links.size(); ++writer)
      keepInBand(links[writer], links[writer].resultBytes);
    for (const Chain::Read &read : chain.reads)
      keepInBand(links[read.reader], links[read.writer].resultBytes);
  }

  double at(int64_t band) const {
    // A call with its pointer tables; and the waiting at a kernel's end.
    constexpr double callCycles = 300, barrierCycles = 1500;
    // A short tile or two in each call cost as much as so many more rows.
    constexpr double lostRows = 1.5;
    constexpr double copyCyclesPerByte = 0.03;
    double tasks = images * std::ceil(links.back().height / double(band));
    // Each thread but the first starts within an image, and so does a thief.
    double restarts = std::max(2 * (threads - 1) - (images - 1), 0.0);
    double inBand = cyclesPerByte(workingSet(band, tasks));

    double apart = 0, chained = 0;
    for (const Link &link : links) {
      // A share of the whole result.
      double halo = link.haloFor(band) / (images * link.height);
      double cycles =
          link.cycles * (1 + lostRows * tasks / link.rows + restarts * halo) +
          tasks * (callCycles + halo * link.resultBytes * copyCyclesPerByte);
      double traffic =
          link.outerBytes * cyclesPerByte(link.outerBytes / threads) +
          (link.bandedBytes + (tasks - 1) * link.weightBytes) * inBand;
      double bytes = link.outerBytes + link.bandedBytes;
      // Arithmetic and traffic mostly overlap.
      chained += std::hypot(cycles, traffic);
      apart += std::hypot(link.cycles, bytes * cyclesPerByte(bytes / threads));
    }
    // On average, each other thread waits for half of the last task.
    chained *= 1 + (threads - 1) / 2 / tasks;
    return (1 - minGain) * apart - chained +
           (threads - 1) * barrierCycles * double(links.size() - 1);
  }

private:
  struct Link {
    Chain::Reach reach;
    double height, rows, cycles, resultBytes;
    /// What it reads and writes: within the chain, outside it, and of weights.
    double bandedBytes = 0, outerBytes = 0, weightBytes = 0;

    double linesFor(int64_t band) const {
      return std::min(double(reach.scale * band), height);
    }
    double haloFor(int64_t band) const {
      return std::min(double(reach.above + reach.below),
                      height - linesFor(band));
    }
  };

  Link describe(const Chain::Link &link, const Chain::Reach &reach,
                WeightAnalysis &weights) const {
    KernelOp kernel = link.kernel;
    ArrayRef<SymInt> shape = shapeOf(domainOf(kernel));
    auto granule = double(link.granule);
    // Two FMAs a cycle, of which Winograd's algorithm needs fewer.
    double cyclesPerVector =
        1 + double(workPerElement(kernel.getAnchor()).typical()) / 2 /
                std::min(granule, 3.0);
    auto typical = [](const SymInt &size) {
      return std::max(double(size.typical()), 1.0);
    };
    Link described{
        .reach = reach,
        .height = typical(link.height),
        .rows =
            times * typical(numElements(shape.drop_back())) / granule / granule,
        .cycles = times * typical(numElements(shape)) / double(target.lanes()) *
                  cyclesPerVector,
        .resultBytes =
            times * typical(writtenTypeOf(kernel.getResult(0)).getByteSize())};
    described.outerBytes = described.resultBytes;
    for (Value input : kernel.getInputs()) {
      Operation *writer = input.getDefiningOp();
      bool isWeight = weights.isConstant(input) ||
                      (writer && writer->hasAttr(preparesAttribute));
      double bytes = typical(typeOf(input).getByteSize());
      if (isWeight)
        described.weightBytes += bytes;
      else
        described.outerBytes += times * bytes;
    }
    return described;
  }

  static void keepInBand(Link &link, double bytes) {
    link.outerBytes -= bytes;
    link.bandedBytes += bytes;
  }

  /// All that one task touches.
  double workingSet(int64_t band, double tasks) const {
    double bytes = 0;
    for (const Link &link : links) {
      double lines = link.linesFor(band) + link.haloFor(band);
      bytes += link.weightBytes + link.outerBytes / tasks;
      if (&link != &links.back())
        bytes += link.resultBytes * lines / (images * link.height);
    }
    return bytes;
  }

  /// For data that a thread comes back to after so many other `bytes`.
  double cyclesPerByte(double bytes) const {
    constexpr double fromL3 = 0.05, fromMemory = 0.2;
    // Other processes have their part of it too.
    constexpr double usableL3 = 16 << 20;
    // From none at half of the cache's size, to all at twice that size.
    auto shareBeyond = [](double bytes, double cache) {
      return std::min(std::log2(std::max(2 * bytes / cache, 1.0)) / 2, 1.0);
    };
    return fromL3 * shareBeyond(bytes, double(target.l2Bytes)) +
           (fromMemory - fromL3) * shareBeyond(bytes * threads, usableL3);
  }

  const Target &target;
  double minGain, threads, times, images;
  SmallVector<Link> links;
};

class Chaining {
public:
  Chaining(ArrayRef<func::FuncOp> models, const Target &target,
           std::mt19937 *random)
      : target(target), random(random),
        versions(llvm::map_to_vector(models, kernelsOf)) {}

  void run() {
    // The one is within the error of the prices; the other is how far they may
    // be off.
    constexpr double surelySaves = 0.01, maySave = -0.1;
    SmallVector<Run> sure = bestRuns(0, kernels().size(), surelySaves);
    bool mayBeAsked = !random && !kernels().empty() &&
                      Decisions::of(kernels().front()->getContext()).isInUse();
    size_t next = 0;
    auto offerUpTo = [&](size_t end) {
      if (mayBeAsked)
        for (const Run &run : bestRuns(next, end, maySave))
          settle(run, /*byDefault=*/false);
    };
    for (const Run &run : sure) {
      offerUpTo(run.first);
      settle(run, /*byDefault=*/true);
      next = run.end;
    }
    offerUpTo(kernels().size());
  }

private:
  struct Run {
    size_t first = 0, end = 0;
    int64_t band = 0; // 0 for a kernel by itself.
    double saved = 0;
  };

  /// Among the kernels from `begin` to before `limit`, in order.
  SmallVector<Run> bestRuns(size_t begin, size_t limit, double minGain) {
    // For the kernels before each end: the most that they can save, and how.
    std::map<size_t, Run> best;
    for (size_t end = begin + 1; end <= limit; ++end) {
      best[end] = {end - 1, end, 0, best[end - 1].saved};
      for (size_t first = end - 1;
           first > begin && end - first < MaxLinks && mayPrecede(first - 1);
           --first) {
        Run run = price(first - 1, end, minGain);
        run.saved += best[first - 1].saved;
        if (run.band > 0 && run.saved > best[end].saved)
          best[end] = run;
      }
    }
    SmallVector<Run> runs;
    for (size_t end = limit; end > begin; end = best[end].first)
      if (best[end].band > 0)
        runs.push_back(best[end]);
    std::ranges::reverse(runs);
    return runs;
  }

  /// Asks whether `run` is to be a chain, and in what bands, and marks it.
  void settle(const Run &run, bool byDefault) {
    ArrayRef<KernelOp> links = kernels().slice(run.first, run.end - run.first);
    const Chain::Link last =
        chainOf(kernels(), run.first, run.end)->links.back();
    llvm::SmallSetVector<int64_t, 4> bands;
    bands.insert_range(
        ArrayRef<int64_t>{byDefault ? run.band : 0, run.band, 0});
    for (int64_t band : {run.band / 2, 2 * run.band})
      if (band > 0 && band <= last.height.typical())
        bands.insert(int64_t(llvm::alignTo(band, last.granule)));
    auto options = llvm::map_to_vector(bands, [](int64_t band) {
      return band ? formatText("band={}", band) : "no";
    });
    auto describe = [&] {
      return joinText(llvm::map_to_vector(links,
                                          [&](KernelOp kernel) {
                                            return formatText(
                                                "{} {}", labelOf(kernel),
                                                kernel.getResult(0).getType());
                                          }),
                      "\n") +
             "\n" + signatureOf(links.front(), target);
    };
    size_t chosen =
        random ? 0
               : decide("chain",
                        SmallVector<Operation *>(links.begin(), links.end()),
                        options, describe);
    if (bands[chosen] > 0)
      for (ArrayRef<KernelOp> version : versions)
        chainOf(version, run.first, run.end)->mark(bands[chosen]);
  }

  ArrayRef<KernelOp> kernels() const { return versions.front(); }

  /// Whether that kernel is worth keeping in a band for the next.
  bool mayPrecede(size_t position) const {
    KernelOp kernel = kernels()[position];
    // A bottleneck's narrow result may lie between two wide ones.
    constexpr int64_t shareOfL2 = 16;
    return (random || typeOf(kernel.getResult(0)).getByteSize().typical() >=
                          target.l2Bytes / shareOfL2) &&
           areAdjacent(kernel, kernels()[position + 1]);
  }

  /// With granules that suit all versions.
  std::optional<Chain> chainOf(ArrayRef<KernelOp> version, size_t first,
                               size_t end) {
    for (size_t position : llvm::seq(first, end))
      if (granuleAt(position) == 0)
        return std::nullopt;
    std::optional<Chain> chain = Chain::of(version.slice(first, end - first));
    for (size_t i = 0; chain && i < chain->links.size(); ++i)
      chain->links[i].granule = granuleAt(first + i);
    return chain;
  }

  int64_t granuleAt(size_t position) {
    auto [entry, isNew] = granules.try_emplace(position, 1);
    if (isNew)
      for (ArrayRef<KernelOp> version : versions)
        entry->second =
            std::lcm(entry->second, granuleOf(version[position], target));
    return entry->second;
  }

  Run price(size_t first, size_t end, double minGain) {
    std::optional<Chain> chain = chainOf(kernels(), first, end);
    if (!chain)
      return {};
    const Chain::Link &last = chain->links.back();
    if (random)
      return {first, end, last.granule * int64_t(1 + (*random)() % 4),
              double((*random)() % (end - first))};
    // A model with symbolic sizes may well meet far larger ones, where a chain
    // gains far more than it may lose at the typical size.
    constexpr double larger = 16, chanceOfLarger = 0.25;
    SymInt elements = typeOf(domainOf(last.kernel)).getNumElements();
    bool mayGrow =
        double(elements.range().max) >= larger * double(elements.typical());
    Savings usual(*chain, target, weights, minGain),
        grown(*chain, target, weights, minGain, larger);
    auto savedAt = [&](int64_t band) {
      return std::lerp(usual.at(band), grown.at(band) / larger,
                       mayGrow ? chanceOfLarger : 0);
    };
    Run best;
    for (int64_t granules = 1;
         granules * last.granule < 2 * last.height.typical();
         granules += 1 + granules / 4)
      if (double saved = savedAt(granules * last.granule); saved > best.saved)
        best = {first, end, granules * last.granule, saved};
    return best;
  }

  const Target &target;
  std::mt19937 *random;
  SmallVector<SmallVector<KernelOp>> versions;
  DenseMap<size_t, int64_t> granules;
  WeightAnalysis weights;
};

} // namespace

void chainKernels(ArrayRef<func::FuncOp> versions, const Target &target,
                  std::mt19937 *random) {
  Chaining(versions, target, random).run();
}

} // namespace kerf::cpu
