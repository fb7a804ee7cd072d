// Asynchronous copies, which only the lowering creates. Part of Tir.td.

def Tir_TokenType : TypeDef<Tir_Dialect, "Token"> {
  let mnemonic = "token";
  let summary = "Copies that may still be in flight";
}

def Tir_AsyncCopyOp : Tir_Op<"async_copy", [AttrSizedOperandSegments]> {
  let summary = "Starts to copy 4, 8 or 16 aligned bytes to shared memory";
  let description = [{
    | Issued by | From | To | Done |
    |---|---|---|---|
    | Each thread for itself | Global memory | Shared memory | After a `tir.wait` for the next `tir.commit` |

    ```mlir
    tir.async_copy 8 from %A[%i] to %S[%j] : memref<4096xf16>, memref<512xf16, #tir.scope<"shared">>
    ```
  }];
  let arguments = (ins Arg<AnyMemRef, "", [MemWrite]>:$memref, Variadic<Index>:$indices,
                       Arg<AnyMemRef, "", [MemRead]>:$source, Variadic<Index>:$source_indices,
                       I64Attr:$elements);
  let assemblyFormat = [{
    $elements `from` $source `[` $source_indices `]` `to` $memref `[` $indices `]` attr-dict
    `:` type($source) `,` type($memref)
  }];
  let hasVerifier = 1;
}

def Tir_CommitOp : Tir_Op<"commit", [MemoryEffects<[MemWrite]>]> {
  let summary = "Closes a group of a thread's `tir.async_copy` ops";
  let description = [{
    ```mlir
    %group = tir.commit
    ```
  }];
  let results = (outs Tir_TokenType:$token);
  let assemblyFormat = "attr-dict";
}

def Tir_WaitOp : Tir_Op<"wait", [MemoryEffects<[MemWrite]>]> {
  let summary = "Waits for copies to shared memory";
  let description = [{
    For the token of a `tir.commit`, it waits until only the newest `pending`
    groups of the thread are in flight. For those of `tir.tensor_load`, it waits
    until all threads can read what they copied.

    ```mlir
    tir.wait %group pending 1
    ```
  }];
  let arguments = (ins Variadic<Tir_TokenType>:$tokens, OptionalAttr<I64Attr>:$pending);
  let assemblyFormat = "$tokens (`pending` $pending^)? attr-dict";
  let hasVerifier = 1;
}

def Tir_TensorMapOp : Tir_Op<"tensor_map", [AttrSizedOperandSegments]> {
  let summary = "Describes an array in global memory to the copy engine, on the host";
  let description = [{
    The array starts at the indices. Its axes come outermost first, and each but
    the last has a stride in elements. A copy moves one `box`, and `swizzle` is
    that of the shared buffer. Elements outside the extents read as zero and are
    not written. The result is an `!llvm.ptr`, which a kernel takes by value.

    ```mlir
    %map = tir.tensor_map %A[%c0, %c0] extents [%m, %k] strides [%k] box [128, 64] swizzle 128
        : memref<?x?xf16> -> !llvm.ptr
    ```
  }];
  let arguments = (ins Arg<AnyMemRef, "", [MemRead]>:$memref, Variadic<Index>:$indices,
                       Variadic<Index>:$extents, Variadic<Index>:$strides,
                       DenseI64ArrayAttr:$box, I64Attr:$swizzle);
  let results = (outs AnyType:$result);
  let assemblyFormat = [{
    $memref `[` $indices `]` `extents` `[` $extents `]` `strides` `[` $strides `]`
    `box` $box `swizzle` $swizzle attr-dict `:` type($memref) `->` type($result)
  }];
  let hasVerifier = 1;
}

def Tir_TensorLoadOp : Tir_Op<"tensor_load", [AttrSizedOperandSegments]> {
  let summary = "Starts to copy a box of an array to shared memory";
  let description = [{
    | Issued by | From | To | Done |
    |---|---|---|---|
    | The producer warp, for the thread block | The box of a `tir.tensor_map` at `coordinates` | Shared memory | After a `tir.wait` for its token |

    It may start as soon as a `tir.release` has freed one of the buffer's slots.
    With `multicast`, block number `multicast` of the cluster issues it for all.

    ```mlir
    %token = tir.tensor_load %map[%i, %k] to %S[%c0] : !llvm.ptr, memref<8192xf16, #tir.scope<"shared">>
    ```
  }];
  let arguments = (ins Arg<AnyMemRef, "", [MemWrite]>:$memref, Variadic<Index>:$indices,
                       AnyType:$map, Variadic<Index>:$coordinates, OptionalAttr<I64Attr>:$multicast);
  let results = (outs Tir_TokenType:$token);
  let assemblyFormat = [{
    $map `[` $coordinates `]` `to` $memref `[` $indices `]` (`multicast` $multicast^)? attr-dict
    `:` type($map) `,` type($memref)
  }];
  let hasVerifier = 1;
}

def Tir_ReleaseOp : Tir_Op<"release", [MemoryEffects<[MemWrite]>]> {
  let summary = "Says that a thread has read what some `tir.tensor_load` ops copied";
  let description = [{
    It has the tokens of an earlier `tir.wait` in its block.

    ```mlir
    tir.release %token
    ```
  }];
  let arguments = (ins Variadic<Tir_TokenType>:$tokens);
  let assemblyFormat = "$tokens attr-dict";
}

def Tir_TensorStoreOp : Tir_Op<"tensor_store", [AttrSizedOperandSegments,
                                                MemoryEffects<[MemWrite]>]> {
  let summary = "Starts to copy shared memory to a box of an array";
  let description = [{
    | Issued by | From | To | Done |
    |---|---|---|---|
    | The first thread, for the thread block | Shared memory | The box of a `tir.tensor_map` at `coordinates` | It has read its source after a `tir.drain`, and written by the kernel's end |

    ```mlir
    tir.tensor_store %S[%c0] to %map[%i, %j] : memref<8192xf16, #tir.scope<"shared">>, !llvm.ptr
    ```
  }];
  let arguments = (ins Arg<AnyMemRef, "", [MemRead]>:$memref, Variadic<Index>:$indices,
                       AnyType:$map, Variadic<Index>:$coordinates);
  let assemblyFormat = [{
    $memref `[` $indices `]` `to` $map `[` $coordinates `]` attr-dict
    `:` type($memref) `,` type($map)
  }];
  let hasVerifier = 1;
}

def Tir_DrainOp : Tir_Op<"drain", [MemoryEffects<[MemWrite]>]> {
  let summary = "Has the first thread wait until each `tir.tensor_store` has read its source";
  let description = [{
    ```mlir
    tir.drain
    ```
  }];
  let assemblyFormat = "attr-dict";
}

def Tir_MultiprocessorsOp : Tir_Op<"multiprocessors", [MemoryEffects<[MemRead]>]> {
  let summary = "The number of multiprocessors of the call's GPU, on the host";
  let description = [{
    ```mlir
    %count = tir.multiprocessors
    ```
  }];
  let results = (outs Index:$result);
  let assemblyFormat = "attr-dict";
}
