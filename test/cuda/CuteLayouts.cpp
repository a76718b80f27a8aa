// Holds Fragments.h against the layouts that CUTLASS gives the same
// instructions.

#include "test/cuda/Fragments.h"
#include "test/cuda/Machine.h"

#pragma GCC diagnostic push // They make errors of some warnings, for good.
#include <cute/tensor.hpp>

#include <cute/atom/copy_traits_sm75.hpp>
#include <cute/atom/mma_traits_sm80.hpp>
#include <cute/atom/mma_traits_sm90_gmma.hpp>
#pragma GCC diagnostic pop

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
  checkMma<cute::SM80_16x8x32_S32U8S8S32_TN>(4);
}

TEST(Fragments, LdmatrixAgreesWithCute) {
  checkLoad<cute::SM75_U32x4_LDSM_N>(false);
  checkLoad<cute::SM75_U16x8_LDSM_T>(true);
}

TEST(Fragments, AWarpgroupsSumsAgreeWithCute) {
  cute::GMMA::CLayout_64x96 sums;
  for (int thread = 0; thread < 128; ++thread) {
    for (int i = 0; i < 48; ++i) {
      Cell cell = groupSumCell(thread % 32, i);
      EXPECT_EQ(sums(thread, i),
                thread / 32 * 16 + cell.row + 64 * cell.column);
    }
  }
}

/// CuTe's descriptor of the first step of a tile of 128 rows or columns.
template <cute::GMMA::Major Major> u64 checkTile(auto atom, auto order) {
  using namespace cute;
  alignas(1024) static half_t memory[128 * 64];
  auto tile = make_tensor(make_smem_ptr(memory),
                          tile_to_shape(atom, Shape<_128, _64>(), order));
  auto step = local_tile(tile, Shape<_128, _16>(), make_coord(0, 0));
  // On a CPU it prints that it has no address, and takes that to be 0.
  testing::internal::CaptureStdout();
  u64 bits = GMMA::make_gmma_desc<Major>(step).desc_;
  testing::internal::GetCapturedStdout();
  for (int i = 0; i < 128; ++i)
    for (int k = 0; k < 16; ++k)
      EXPECT_EQ(2 * (&tile(i, k) - memory),
                TileDescriptor(bits).addressOf(i, k, Major == GMMA::Major::K));
  return bits;
}

TEST(Fragments, AWarpgroupsOperandsAgreeWithCute) {
  using namespace cute;
  using namespace cute::GMMA;
  Step<_1, _2> across;
  Step<_2, _1> down;
  checkTile<Major::K>(Layout_K_SW32_Atom<half_t>(), across);
  checkTile<Major::K>(Layout_K_SW64_Atom<half_t>(), across);
  checkTile<Major::MN>(Layout_MN_SW32_Atom<half_t>(), down);
  checkTile<Major::MN>(Layout_MN_SW64_Atom<half_t>(), down);
  // These two are Kerf's. With the depth last, the leading offset is not used.
  constexpr u64 leading = 0x3fffULL << 16;
  EXPECT_EQ(checkTile<Major::K>(Layout_K_SW128_Atom<half_t>(), across) |
                leading,
            tileDescriptor(0) | leading);
  EXPECT_EQ(checkTile<Major::MN>(Layout_MN_SW128_Atom<half_t>(), down),
            tileDescriptor(0));
}

TEST(Fragments, AWarpgroupsRegistersAgreeWithCute) {
  cute::GMMA::ALayout_64x16 lhs;
  for (int thread = 0; thread < 128; ++thread) {
    for (int i = 0; i < 8; ++i) {
      Cell cell = lhsCell(thread % 32, i, 2);
      EXPECT_EQ(lhs(thread, i), thread / 32 * 16 + cell.row + 64 * cell.column);
    }
  }
}

} // namespace
} // namespace kerf::sim
