// Holds Fragments.h against the layouts that CUTLASS gives the same
// instructions.

#include "test/cuda/Fragments.h"

#include <cute/atom/copy_traits_sm75.hpp>
#include <cute/atom/mma_traits_sm80.hpp>

#include <gtest/gtest.h>

namespace kerf::sim {
namespace {

/// CuTe numbers the cells of A and C by column, and those of B by row.
template <typename Instruction> void checkMma(int perWord) {
  using Traits = cute::MMA_Traits<Instruction>;
  typename Traits::ALayout a;
  typename Traits::BLayout b;
  typename Traits::CLayout c;
  ASSERT_EQ(int(cute::size(a)), 32 * 4 * perWord);
  ASSERT_EQ(int(cute::size(b)), 32 * 2 * perWord);
  for (int lane = 0; lane < 32; ++lane) {
    for (int i = 0; i < 4 * perWord; ++i)
      EXPECT_EQ(a(lane, i), lhsCell(lane, i, perWord).row +
                                16 * lhsCell(lane, i, perWord).column);
    for (int i = 0; i < 2 * perWord; ++i)
      EXPECT_EQ(b(lane, i), 8 * rhsCell(lane, i, perWord).row +
                                rhsCell(lane, i, perWord).column);
    for (int i = 0; i < 4; ++i)
      EXPECT_EQ(c(lane, i),
                sumCell(lane, i).row + 16 * sumCell(lane, i).column);
  }
}

/// Both layouts take a lane and a bit to the number of that bit.
template <typename Instruction> void checkLoad(bool isTransposed) {
  typename cute::Copy_Traits<Instruction>::SrcLayout source;
  typename cute::Copy_Traits<Instruction>::DstLayout target;
  for (int lane = 0; lane < 32; ++lane) {
    for (int i = 0; i < 8; ++i) {
      Cell cell = loadedCell(lane, i, isTransposed);
      EXPECT_EQ(target(lane, 16 * i), source(cell.row, 16 * cell.column));
    }
  }
}

TEST(Fragments, MmaAgreesWithCute) {
  checkMma<cute::SM80_16x8x16_F32F16F16F32_TN>(2);
  checkMma<cute::SM80_16x8x16_F32BF16BF16F32_TN>(2);
  checkMma<cute::SM80_16x8x8_F32TF32TF32F32_TN>(1);
}

TEST(Fragments, LdmatrixAgreesWithCute) {
  checkLoad<cute::SM75_U32x4_LDSM_N>(false);
  checkLoad<cute::SM75_U16x8_LDSM_T>(true);
}

} // namespace
} // namespace kerf::sim
