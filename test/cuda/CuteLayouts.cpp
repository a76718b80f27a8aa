// Holds Fragments.h against the layouts that CUTLASS gives the same
// instructions.

#include "test/cuda/Fragments.h"
#include "test/cuda/Machine.h"

#include <cute/tensor.hpp>

#include <cute/atom/copy_traits_sm75.hpp>
#include <cute/atom/mma_traits_sm80.hpp>
#include <cute/atom/mma_traits_sm90_gmma.hpp>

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

/// `layout` is of 128 rows or columns and a depth of 64, in boxes of 64 x 64.
template <cute::GMMA::Major Major> void checkTile(auto layout) {
  constexpr bool isDepthLast = Major == cute::GMMA::Major::K;
  alignas(1024) static cute::half_t memory[128 * 64];
  auto tile = cute::make_tensor(cute::make_smem_ptr(memory), layout);
  auto step = cute::local_tile(tile, cute::Shape<cute::_128, cute::_16>(),
                               cute::make_coord(0, 0));
  // On a CPU it prints that it has no address, which is not compared.
  testing::internal::CaptureStdout();
  cute::GmmaDescriptor theirs = cute::GMMA::make_gmma_desc<Major>(step), ours;
  testing::internal::GetCapturedStdout();
  ours.desc_ = tileDescriptor(0);
  EXPECT_EQ(ours.bitfield.layout_type_, theirs.bitfield.layout_type_);
  EXPECT_EQ(ours.bitfield.stride_byte_offset_,
            theirs.bitfield.stride_byte_offset_);
  if (!isDepthLast) // Otherwise the instruction ignores it.
    EXPECT_EQ(ours.bitfield.leading_byte_offset_,
              theirs.bitfield.leading_byte_offset_);
  for (int i = 0; i < 128; ++i)
    for (int k = 0; k < 64; ++k)
      EXPECT_EQ(2 * (&tile(i, k) - memory),
                swizzled(tileOffset(i, k, isDepthLast,
                                    16LL * ours.bitfield.leading_byte_offset_,
                                    16LL * ours.bitfield.stride_byte_offset_)));
}

TEST(Fragments, AWarpgroupsOperandsAgreeWithCute) {
  using namespace cute;
  Shape<_128, _64> shape;
  checkTile<GMMA::Major::K>(
      tile_to_shape(GMMA::Layout_K_SW128_Atom<half_t>(), shape));
  checkTile<GMMA::Major::MN>(tile_to_shape(GMMA::Layout_MN_SW128_Atom<half_t>(),
                                           shape, Step<_2, _1>()));
}

} // namespace
} // namespace kerf::sim
