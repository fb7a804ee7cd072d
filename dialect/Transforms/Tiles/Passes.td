include "Transforms/PassBase.td"

def UpgradeIntrinsicsPass : TirPass<"tir-upgrade-intrinsics"> {
  let summary = "Turn the `warp.*` intrinsics of stored programs into ops";
  let details = [{
    `warp.mma` becomes `tir.mma`, and `warp.ldmatrix` becomes `tir.load_matrix`.
    A row that was just loaded from shared memory becomes a `tir.tile`.
  }];
}

def FormTensorCopiesPass : TirPass<"tir-form-tensor-copies", "",
    ["gpu::GPUDialect", "LLVM::LLVMDialect"]> {
  let summary = "Give the copies that ask for it to the copy engine";
  let details = [{
    Acts on the shared buffers of blocks with the annotation `tensor_copy`, on
    sm_90a. A statement that copies a box between such a buffer and an array
    becomes `tir.tensor_load` or `tir.tensor_store` ops. Zero padding and guards
    at the array's edges become the extents of the tensor map. A remark says why
    a copy stays with the threads.

    The host tests the addresses, strides and extents that a tensor map needs,
    and launches the kernel as it was if they fail. With the annotation
    `cluster`, a box that does not depend on `blockIdx.x` is multicast.
  }];
  let options = [
    Option<"arch", "arch", "std::string", "\"sm_90a\"", "The GPU's architecture">];
}

def LayOutTilesPass : TirPass<"tir-lay-out-tiles"> {
  let summary = "Give the buffers that instructions read a swizzled layout";
  let details = [{
    A shared buffer that a `tir.tile` or a tensor copy uses is cut into panels of
    128, 64 or 32 bytes of each row, and gets `tir.swizzle`. The panel is the
    widest that divides its rows, and the tiles of each `wgmma`. A buffer with
    strides of its own keeps them.

    The pass also checks that four warps can issue each `tir.mma` on tiles
    together. A row that `ldmatrix` cannot read becomes scalar loads.
  }];
}

def ApplySwizzlesPass : TirPass<"tir-apply-swizzles"> {
  let summary = "Permute the indices of the threads' accesses to swizzled buffers";
  let details = [{
    The number of each unit of 16 bytes has its low bits XORed with those that
    count 128 bytes. The copy engine and `wgmma` do the same to an address by
    themselves. The units stay whole, so vector accesses keep their width. Terms
    of an index that cannot change those bits stay outside the XOR, as offsets
    from a loop-invariant address.
  }];
}

def FenceProxiesPass : TirPass<"tir-fence-proxies", "",
    ["gpu::GPUDialect", "NVVM::NVVMDialect"]> {
  let summary = "Make the threads' stores visible to `wgmma` and the copy engine";
  let details = [{
    Those read shared memory through the asynchronous proxy, which a barrier
    does not order. So a barrier gets a `fence.proxy.async` in front if it may be
    the first after a store to a buffer that they read.
  }];
}
