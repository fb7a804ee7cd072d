// Matrix products on tiles. Part of Tir.td.

def Tir_TileOp : Tir_Op<"tile"> {
  let summary = "A region of shared memory, as the operand of an instruction";
  let description = [{
    Reads the elements that start at the indices: a row along the last axis, or
    a matrix along the last two. With `transposed`, the buffer holds the
    matrix's columns in its rows. Only `tir.load_matrix` and `tir.mma` may use
    the result, in the same block, and they read the memory themselves.

    `panel` is set once the buffer is [swizzled](attributes.md): it is the
    distance in elements from one panel of columns to the next.

    ```mlir
    %b = tir.tile %S[%k, %j] transposed
        : memref<64x256xf16, #tir.scope<"shared">>, vector<256x64xf16>
    ```
  }];
  let arguments = (ins Arg<AnyMemRef, "", [MemRead]>:$memref, Variadic<Index>:$indices,
                       UnitAttr:$transposed, OptionalAttr<I64Attr>:$panel);
  let results = (outs FixedVectorOfRank<[1, 2]>:$result);
  let assemblyFormat = [{
    $memref `[` $indices `]` (`transposed` $transposed^)? (`panel` $panel^)? attr-dict
    `:` type($memref) `,` type($result)
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    /// The extents of the region along the buffer's last axes.
    SmallVector<int64_t, 2> getStoredShape();
  }];
}

def Tir_LoadMatrixOp : Tir_Op<"load_matrix", [NoMemoryEffect]> {
  let summary = "Deals out matrices of 8 by 8 to the lanes of a warp";
  let description = [{
    | Issued by | Operands | Done |
    |---|---|---|
    | The 32 threads of a warp | A row of 8 elements of 16 bits from each lane | At once |

    Each 8 lanes give the rows of a matrix, and each lane gets 2 elements of 1,
    2 or 4 matrices. It is `ldmatrix` if the row is an aligned `tir.tile`, and
    otherwise shuffles.

    ```mlir
    %fragment = tir.load_matrix %row transposed : vector<8xf16> -> vector<8xf16>
    ```
  }];
  let arguments = (ins FixedVectorOfRank<[1]>:$row, UnitAttr:$transposed);
  let results = (outs FixedVectorOfRank<[1]>:$result);
  let assemblyFormat = [{
    $row (`transposed` $transposed^)? attr-dict `:` type($row) `->` type($result)
  }];
  let hasVerifier = 1;
}

def Tir_MmaOp : Tir_Op<"mma", [NoMemoryEffect, AllTypesMatch<["c", "result"]>]> {
  let summary = "Adds a product of matrices to the sums that a warp holds";
  let description = [{
    Gives `c + a * transpose(b)`, where `a` is 16 by K and `b` is N by K. Each
    lane holds N / 2 of the sums, 4 from each 8 columns. The types are named as
    in PTX: `f16`, `bf16`, `tf32`, `s8`, `u8`, `e4m3` or `e5m2`.

    | Instruction | Issued by | `a` | `b` | Done |
    |---|---|---|---|---|
    | `mma.sync`, from sm_80 | A warp | 8 elements in each lane | 4 elements in each lane | At once |
    | `wgmma`, on sm_90a | Four warps along `threadIdx.y` | A `tir.tile`, or 8 elements in each lane for each 16 of K | A `tir.tile` | After a wait, which the lowering places |

    The four warps must have the same tile `b`, and tiles `a` that follow each
    other.

    ```mlir
    %d = tir.mma "f16" %a, "f16" %b, %c : vector<16x64xf16>, vector<256x64xf16>, vector<128xf32>
    ```
  }];
  let arguments = (ins StrAttr:$a_type, FixedVectorOfRank<[1, 2]>:$a,
                       StrAttr:$b_type, FixedVectorOfRank<[1, 2]>:$b, FixedVectorOfRank<[1]>:$c);
  let results = (outs FixedVectorOfRank<[1]>:$result);
  let assemblyFormat = [{
    $a_type $a `,` $b_type $b `,` $c attr-dict `:` type($a) `,` type($b) `,` type($c)
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    /// Whether four warps issue it together.
    bool needsWarpgroup() { return getB().getType().getRank() == 2; }
  }];
}

def Tir_WgmmaOp : Tir_Op<"wgmma", [MemoryEffects<[MemRead, MemWrite]>,
                                   AllTypesMatch<["c", "result"]>]> {
  let summary = "One `wgmma.mma_async`, which the lowering makes of a `tir.mma`";
  let description = [{
    `b` is a matrix descriptor, and `a` is one too or a fragment, which
    `nvvm.wgmma.mma_async` cannot take. With `overwrites`, `c` is not added. The
    result is in flight until `nvvm.wgmma.wait.group.sync.aligned`.

    ```mlir
    %d = tir.wgmma %a, %b, %c {a_type = "f16", b_type = "f16"} : i64, vector<128xf32>
    ```
  }];
  let arguments = (ins AnyTypeOf<[I64, FixedVectorOfLengthAndType<[8], [F16, BF16]>]>:$a,
                       I64:$b, FixedVectorOfRankAndType<[1], [F32, I32]>:$c,
                       StrAttr:$a_type, StrAttr:$b_type,
                       UnitAttr:$transposes_a, UnitAttr:$transposes_b, UnitAttr:$overwrites);
  let results = (outs FixedVectorOfRank<[1]>:$result);
  let assemblyFormat = "$a `,` $b `,` $c attr-dict `:` type($a) `,` type($c)";
  let hasVerifier = 1;
}

def Tir_PinOp : Tir_Op<"pin", [MemoryEffects<[MemWrite]>, AllTypesMatch<["value", "result"]>]> {
  let summary = "Keeps the reads and writes of some registers on their side";
  let description = [{
    Gives its operand. LLVM computes the operand before this point, and uses the
    result only after it, so neither crosses the fence or the wait of a `wgmma`.

    ```mlir
    %done = tir.pin %d : vector<128xf32>
    ```
  }];
  let arguments = (ins FixedVectorOfRankAndType<[1], [F32, I32, F16, BF16]>:$value);
  let results = (outs FixedVectorOfRank<[1]>:$result);
  let assemblyFormat = "$value attr-dict `:` type($value)";
}
