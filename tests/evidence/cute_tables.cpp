// Evaluates CuTe's layouts on the host, and prints each as a line: a name, a colon and numbers.
#include <cute/tensor.hpp>

#include <cute/atom/copy_traits_sm75.hpp>
#include <cute/atom/mma_traits_sm80.hpp>
#include <cute/atom/mma_traits_sm90_gmma.hpp>

#include <iostream>
#include <string>

using namespace cute;
using GMMA::Major;

// The sizes of a layout of two modes, and then its values, with the second mode fastest.
template <class L> void table(const std::string &name, L layout) {
  int rows = size<0>(layout), columns = size<1>(layout);
  std::cout << name << ": " << rows << ' ' << columns;
  for (int row = 0; row < rows; ++row)
    for (int column = 0; column < columns; ++column)
      std::cout << ' ' << int(layout(row, column));
  std::cout << '\n';
}

template <class Op> void mma(const std::string &name) {
  table(name + " a", typename MMA_Traits<Op>::ALayout{});
  table(name + " b", typename MMA_Traits<Op>::BLayout{});
  table(name + " c", typename MMA_Traits<Op>::CLayout{});
}

template <class Op> void ldmatrix(const std::string &name) {
  table(name + " source", typename Copy_Traits<Op>::SrcLayout{});
  table(name + " destination", typename Copy_Traits<Op>::DstLayout{});
}

template <class Op> void wgmmaA(const std::string &name) {
  table("wgmma a " + name, typename MMA_Traits<Op>::ALayout{});
}

template <int... N> void wgmmaC() {
  (table("wgmma c " + std::to_string(N), GMMA::CLayout_64xN<N>{}), ...);
}

// CuTe swizzles addresses, so the tile starts where the pattern does.
alignas(1024) char memory[1 << 16];

// A tile of 128 along M or N by 256 bytes along K, as a row of boxes that are one swizzle wide.
template <class T, Major major, class Atom> void shared(int swizzle, Atom atom) {
  constexpr int depth = 256 / sizeof(T), step = 32 / sizeof(T);
  using Order = conditional_t<major == Major::K, Step<_1, _2>, Step<_2, _1>>;
  auto tile = make_tensor(make_smem_ptr(reinterpret_cast<T *>(memory)),
                          tile_to_shape(atom, Shape<_128, Int<depth>>{}, Order{}));
  std::string name = std::string(major == Major::K ? "K " : "MN ") + std::to_string(swizzle) +
                     ' ' + std::to_string(sizeof(T));
  std::cout << "shared " << name << ": 128 " << depth;
  for (int row = 0; row < 128; ++row)
    for (int k = 0; k < depth; ++k)
      std::cout << ' ' << reinterpret_cast<char *>(&tile(row, k)) - memory;
  std::cout << '\n';

  // A descriptor for all 128 rows, and the steps of its address, as `partition_fragment` has them.
  auto whole = local_tile(tile, Shape<_128, Int<step>>{}, make_coord(0, 0));
  auto fields = GMMA::make_gmma_desc<major>(whole).bitfield;
  std::cout << "descriptor " << name << ": 1 3 " << fields.leading_byte_offset_ << ' '
            << fields.stride_byte_offset_ << ' ' << int(fields.layout_type_) << '\n';
  auto parts = zipped_divide(tile, Shape<_64, Int<step>>{});
  table("steps " + name, layout<1>(recast<uint128_t const>(parts).layout()));
}

template <class T, Major major> void swizzles() {
  shared<T, major>(0, GMMA::Layout_INTER_Atom<T, major>{});
  shared<T, major>(32, GMMA::Layout_SW32_Atom<T, major>{});
  shared<T, major>(64, GMMA::Layout_SW64_Atom<T, major>{});
  shared<T, major>(128, GMMA::Layout_SW128_Atom<T, major>{});
}

int main() {
  mma<SM80_16x8x16_F32F16F16F32_TN>("mma f16 f32");
  mma<SM80_16x8x16_F32BF16BF16F32_TN>("mma bf16 f32");
  mma<SM80_16x8x16_F16F16F16F16_TN>("mma f16 f16");
  ldmatrix<SM75_U32x1_LDSM_N>("ldmatrix 1");
  ldmatrix<SM75_U32x2_LDSM_N>("ldmatrix 2");
  ldmatrix<SM75_U32x4_LDSM_N>("ldmatrix 4");
  ldmatrix<SM75_U16x2_LDSM_T>("ldmatrix.trans 1");
  ldmatrix<SM75_U16x4_LDSM_T>("ldmatrix.trans 2");
  ldmatrix<SM75_U16x8_LDSM_T>("ldmatrix.trans 4");
  wgmmaA<SM90_64x8x32_S32S8S8_RS_TN>("1");
  wgmmaA<SM90_64x8x16_F32F16F16_RS<Major::K, Major::K>>("2");
  wgmmaA<SM90_64x8x8_F32TF32TF32_RS_TN<>>("4");
  wgmmaC<8, 16, 32, 64, 96, 128, 192, 256>();
  swizzles<int8_t, Major::K>();
  swizzles<half_t, Major::K>();
  swizzles<tfloat32_t, Major::K>();
  swizzles<half_t, Major::MN>();
}
