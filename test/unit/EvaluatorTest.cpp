// The evaluator is the oracle elsewhere, so here it meets values worked out by
// hand.

#include "test/unit/Models.h"

#include "ir/evaluate/Evaluator.h"

namespace kerf::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class Evaluation : public ModelTest {
protected:
  /// An input, so that the builder cannot fold what is made from it.
  Tensor given(ArrayRef<int64_t> shape, const std::vector<double> &values,
               Type type = {}) {
    Tensor tensor = input(join(shape), type);
    EXPECT_EQ(messageOf(evaluator.bind(
                  tensor.value(),
                  Literal::from(tensor.elementType(), shape, values))),
              "");
    return tensor;
  }
  std::vector<double> of(Tensor tensor) {
    EXPECT_EQ(messageOf(graph.takeError()), "");
    return valueOf(evaluator.evaluate(tensor.value())).values<double>();
  }

  Evaluator evaluator;
};

TEST_F(Evaluation, Windows) {
  Tensor x = given({1, 4, 1}, {-1, -2, -3, -4});
  Window window{{2}, {2}, {2}, {2}, {1}};
  EXPECT_THAT(of(conv(x, given({2, 1, 1, 1}, {10, 1}), window)),
              ElementsAre(-1, -13, -30));
  EXPECT_THAT(of(pool(Combiner::Max, x, window)), ElementsAre(-1, -1, -3));
}

TEST_F(Evaluation, ProductsAndReductions) {
  Tensor x = given({2, 2}, {1, 2, 3, 4});
  EXPECT_THAT(of(matmul(x, transpose(x, {1, 0}))), ElementsAre(5, 11, 11, 25));
  EXPECT_THAT(of(mean(x, 0)), ElementsAre(2, 3));
  EXPECT_THAT(of(normalize(x, 1, 0)), ElementsAre(-1, 1, -1, 1));
  EXPECT_THAT(of(softmax(given({3}, {5, -INFINITY, 5}), 0)),
              ElementsAre(0.5, 0, 0.5));
}

TEST_F(Evaluation, IntegersKeepTheirSignedness) {
  Tensor a = given({3}, {-7, 7, -128}, graph.ops.getI8Type());
  EXPECT_THAT(of(a / given({3}, {2, 0, -1}, a.elementType())),
              ElementsAre(-3, 0, -128));
  Tensor b = convert(a, graph.ops.getIntegerType(8, /*isSigned=*/false));
  EXPECT_THAT(of(b / 2), ElementsAre(124, 3, 64));
  EXPECT_THAT(of(b < 100), ElementsAre(0, 1, 0));
  EXPECT_THAT(of(convert(given({3}, {-1.9, 300, NAN}), a.elementType())),
              ElementsAre(-1, 127, 0));
}

TEST_F(Evaluation, FoldedBooleansKeepEachElement) {
  Tensor counting = graph.iota(SymInt(4), [](const Index &i) { return i[0]; });
  EXPECT_THAT(of(counting < 2), ElementsAre(1, 1, 0, 0));
}

TEST_F(Evaluation, GatherChecksItsIndices) {
  Tensor x = given({3}, {10, 20, 30});
  EXPECT_THAT(of(take(x, given({2}, {-1, 0}, graph.ops.getI64Type()), 0)),
              ElementsAre(30, 10));
  Tensor beyond = take(x, given({1}, {3}, graph.ops.getI64Type()), 0);
  EXPECT_THAT(messageOf(evaluator.evaluate(beyond.value()).takeError()),
              HasSubstr("index 3 is out of range"));
}

TEST_F(Evaluation, TheBuilderKeepsTheFirstError) {
  matmul(input({2, 3}) + input({4}), input({}));
  EXPECT_EQ(messageOf(graph.takeError()),
            "shapes [2, 3] and [4] do not broadcast");
}

} // namespace
} // namespace kerf::test
