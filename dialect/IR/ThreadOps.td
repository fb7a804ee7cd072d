// What threads do together. Part of Tir.td.

def Tir_Number : AnyTypeOf<[AnySignlessInteger, AnyFloat]>;

class Tir_IsElement<string name>
    : TypesMatchWith<name # " is an element of the buffer", "memref", name,
                     "::llvm::cast<MemRefType>($_self).getElementType()">;

def Tir_AtomicCasOp : Tir_Op<"atomic_cas", [
    Tir_IsElement<"expected">, Tir_IsElement<"value">, Tir_IsElement<"result">]> {
  let summary = "Compares and swaps an element atomically";
  let description = [{
    Stores `value` if the element has the bits of `expected`, and gives what the
    element held. The other atomics are `memref.atomic_rmw`.

    ```mlir
    %old = tir.atomic_cas %free, %taken, %lock[%i] : memref<8xi32>
    ```
  }];
  let arguments = (ins Tir_Number:$expected, Tir_Number:$value,
    Arg<AnyMemRef, "", [MemRead, MemWrite]>:$memref, Variadic<Index>:$indices);
  let results = (outs Tir_Number:$result);
  let assemblyFormat = [{
    $expected `,` $value `,` $memref `[` $indices `]` attr-dict `:` type($memref)
  }];
  let hasVerifier = 1;
}

def Tir_BarrierOp : Tir_Op<"barrier", [MemoryEffects<[MemWrite]>]> {
  let summary = "Waits for the threads of a block, in a SIMT kernel";
  let description = [{
    The lowering adds the barriers that `shared` scratch needs, so this one
    matters where threads hand each other global memory. A kernel that keeps its
    serial meaning drops it. One that has it inside a loop of threads, and whose
    serial meaning threads cannot keep, is SIMT.
  }];
  let assemblyFormat = "attr-dict";
}

def Tir_ShuffleMode : I32Enum<"ShuffleMode", "the lane that a shuffle reads", [
  I32EnumCase<"Index", 0, "idx">,
  I32EnumCase<"Up", 1, "up">,
  I32EnumCase<"Down", 2, "down">,
  I32EnumCase<"Xor", 3, "xor">
]> {
  let cppNamespace = "::mlir::tir";
}

def Tir_ShuffleModeAttr : EnumAttr<Tir_Dialect, Tir_ShuffleMode, "shuffle_mode"> {
  let assemblyFormat = "`<` $value `>`";
}

// These have no serial meaning, so each makes its kernel SIMT.
class Tir_CollectiveOp<string mnemonic, list<Trait> traits = []>
    : Tir_Op<mnemonic, traits # [MemoryEffects<[MemWrite]>]> {
  let hasVerifier = 1;
}

def Tir_WarpShuffleOp
    : Tir_CollectiveOp<"warp_shuffle", [AllTypesMatch<["value", "result"]>]> {
  let summary = "Reads a value of another lane of the warp";
  let description = [{
    The warp is divided into segments of `width` lanes, a power of two. `idx`
    reads the lane `offset` of its segment, modulo the width. `up`, `down` and
    `xor` combine the offset with the lane's own number, and give its own value
    if that leaves the segment, though `xor` may read an earlier one.

    The lanes that take the same way to the op run it together. What is read
    from any other lane is undefined. Unlike `gpu.shuffle`, it may therefore lie
    under any condition.

    ```mlir
    %other = tir.warp_shuffle <xor> %sum, %c16 width 32 : f32
    ```
  }];
  let arguments = (ins Tir_ShuffleModeAttr:$mode, Tir_Number:$value, I32:$offset,
                       I32Attr:$width);
  let results = (outs Tir_Number:$result);
  let assemblyFormat = [{
    $mode $value `,` $offset `width` $width attr-dict `:` type($result)
  }];
}

def Tir_WarpBallotOp : Tir_CollectiveOp<"warp_ballot"> {
  let summary = "Gives a bit for each lane in which a condition holds";
  let description = [{
    A lane that does not take the same way to the op gives 0.

    ```mlir
    %lanes = tir.warp_ballot %is_positive
    ```
  }];
  let arguments = (ins I1:$condition);
  let results = (outs I32:$result);
  let assemblyFormat = "$condition attr-dict";
}

def Tir_AllReduceOp
    : Tir_CollectiveOp<"all_reduce", [AllTypesMatch<["value", "result"]>]> {
  let summary = "Combines a value of each thread, and gives all of them the total";
  let description = [{
    The threads that differ only in the `threadIdx` tags `across` share a total.
    One that does not reach the op adds nothing to it. The reducer is a kind of
    `memref.atomic_rmw`.

    ```mlir
    %total = tir.all_reduce "addf" %part across ["threadIdx.x"] : f32
    ```
  }];
  let arguments = (ins StrAttr:$reducer, Tir_Number:$value, StrArrayAttr:$across);
  let results = (outs Tir_Number:$result);
  let assemblyFormat = "$reducer $value `across` $across attr-dict `:` type($result)";
  let extraClassDeclaration = [{
    /// `assign` if the reducer is unknown.
    arith::AtomicRMWKind getKind() {
      return arith::symbolizeAtomicRMWKind(getReducer())
          .value_or(arith::AtomicRMWKind::assign);
    }
  }];
}
