// Measures the errors of mixes on this machine's CPU, whichever device they are
// for. A format's rounding is the same everywhere.

#pragma once

#include "autotune/model/PrecisionSearch.h"
#include "driver/Precision.h"

namespace kerf {

/// One library has all formats of all products, behind switches.
class ErrorProbe final : public ErrorMeter {
public:
  /// Gives a mix's own library; null if the device is not this machine's.
  using Load = std::function<Expected<std::unique_ptr<Library>>(const Mix &)>;

  /// `draft` is just before `lower-precision`.
  ErrorProbe(const Draft &draft, Load load)
      : draft(draft), load(std::move(load)) {}

  Error prepare(ArrayRef<std::vector<Format>> options) override;
  Expected<std::vector<double>> measure(const Mix &mix, Samples samples,
                                        size_t count) override;
  Expected<std::vector<double>> confirm(const Mix &mix) override;

private:
  /// A copy of the draft's module, after `change`.
  Expected<std::unique_ptr<Library>>
  loadChanged(bool hasBytes,
              function_ref<Error(func::FuncOp, const Quantizing &)> change);
  /// The inputs that make the probe compute `mix`.
  std::vector<Literal> switchesFor(const Mix &mix) const;
  Expected<std::vector<double>> errorsOf(Library &library,
                                         ArrayRef<Literal> switches,
                                         ArrayRef<Sample> samples);

  const Draft &draft;
  Load load;
  std::vector<std::vector<Format>> options;
  std::unique_ptr<Library> probe;
  std::map<const Sample *, std::vector<Literal>> exactOutputs;
};

} // namespace kerf
