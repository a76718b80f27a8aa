// Changes one field of a protobuf message, at any depth, and mends the lengths
// around it. Most changes of plain bytes would not get past the decoder.

#include "test/fuzz/Fuzzer.h"

#include "llvm/ADT/StringExtras.h"

#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>
#include <random>

extern "C" size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t room);

namespace {

using protozero::pbf_wire_type;

class Mutator {
public:
  explicit Mutator(unsigned seed) : random(seed) {}

  bool oneIn(unsigned count) { return random() % count == 0; }

  std::string mutate(const std::string &message) {
    std::vector<std::string> fields = fieldsOf(message);
    if (fields.empty())
      return mutateLeaf(message);
    // A large field has more inside to change.
    std::vector<double> weights(fields.size());
    llvm::transform(fields, weights.begin(),
                    [](auto &field) { return std::sqrt(field.size()); });
    std::string &field = fields[std::discrete_distribution<>(
        weights.begin(), weights.end())(random)];
    protozero::pbf_reader reader(field);
    reader.next();
    std::string changed;
    protozero::pbf_writer writer(changed);
    if (oneIn(12))
      changed = oneIn(2) ? "" : field + fields[random() % fields.size()];
    else if (reader.has_wire_type(pbf_wire_type::varint))
      writer.add_int64(reader.tag(), oddInteger());
    else if (reader.has_wire_type(pbf_wire_type::fixed32))
      writer.add_float(reader.tag(), oddReal());
    else if (uint32_t tag = reader.tag();
             reader.has_wire_type(pbf_wire_type::length_delimited))
      writer.add_bytes(tag, mutate(reader.get_bytes()));
    field = changed;
    return llvm::join(fields, "");
  }

private:
  /// None if it is no message.
  static std::vector<std::string> fieldsOf(const std::string &message) {
    std::vector<std::string> fields;
    try {
      protozero::pbf_reader reader(message);
      for (size_t begin = 0; reader.next(); begin += fields.back().size()) {
        reader.skip();
        fields.push_back(
            message.substr(begin, message.size() - reader.length() - begin));
      }
    } catch (const protozero::exception &) {
      fields.clear();
    }
    return fields;
  }

  int64_t oddInteger() {
    uint64_t number =
        (oneIn(4) ? uint64_t(1) << random() % 64 : random() % 10) -
        random() % 2;
    return int64_t(oneIn(5) ? -number : number);
  }

  float oddReal() {
    const float values[] = {0, -1, 0.3F, 1e-30F, 1e9F, 1e30F, INFINITY, NAN};
    return values[random() % std::size(values)];
  }

  /// It is a name, or a tensor's elements.
  std::string mutateLeaf(std::string bytes) {
    auto plant = [&](auto value) {
      std::memcpy(
          &bytes[random() % (bytes.size() / sizeof value) * sizeof value],
          &value, sizeof value);
      return bytes;
    };
    if (!bytes.empty() && bytes.size() % 4 == 0 && !oneIn(4))
      return bytes.size() % 8 == 0 && !oneIn(4) ? plant(oddInteger())
                                                : plant(oddReal());
    size_t size = bytes.size();
    bytes.resize(size + 24);
    bytes.resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t *>(bytes.data()),
                                  size, bytes.size()));
    return bytes;
  }

  std::minstd_rand random;
};

} // namespace

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size,
                                          size_t room, unsigned seed) {
  Mutator mutator(seed);
  if (mutator.oneIn(8))
    return LLVMFuzzerMutate(data, size, room);
  std::string changed = mutator.mutate(kerf::test::asText(data, size).str());
  return changed.copy(reinterpret_cast<char *>(data), room);
}
