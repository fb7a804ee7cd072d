#ifndef TIR_IR_TIR_TD
#define TIR_IR_TIR_TD

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpAsmInterface.td"
include "mlir/IR/OpBase.td"
include "mlir/Interfaces/InferIntRangeInterface.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/LoopLikeInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"
include "mlir/Interfaces/ValueBoundsOpInterface.td"

def Tir_Dialect : Dialect {
  let name = "tir";
  let cppNamespace = "::mlir::tir";
  let summary = "Loops with kinds, thread bindings, blocks and scoped buffers";
  let description = [{
    A tensor program is a `func.func` over `memref`s and scalars. `arith`,
    `math`, `memref` and `scf.if` compute; `tir` adds what they cannot say. A
    program means what it computes when run serially, in order.

    Loops, iterators and buffers keep their names. The SSA name is the name,
    and `as "name"` follows it where the two differ.

    It also defines [attributes on other ops](attributes.md).
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect"];
  let useDefaultAttributePrinterParser = 1;
  let useDefaultTypePrinterParser = 1;
  let hasConstantMaterializer = 1;
  let hasOperationAttrVerify = 1;
  let hasRegionArgAttrVerify = 1;
}

def Tir_ForKind : I32Enum<"ForKind", "how a loop's iterations run", [
  I32EnumCase<"Serial", 0, "serial">,
  I32EnumCase<"Parallel", 1, "parallel">,
  I32EnumCase<"Vectorized", 2, "vectorized">,
  I32EnumCase<"Unrolled", 3, "unrolled">,
  I32EnumCase<"ThreadBinding", 4, "thread_binding">
]> {
  let cppNamespace = "::mlir::tir";
}

def Tir_IterKind : I32Enum<"IterKind", "the role of a block's iterator", [
  I32EnumCase<"Spatial", 0, "spatial">,
  I32EnumCase<"Reduce", 1, "reduce">,
  I32EnumCase<"Opaque", 2, "opaque">
]> {
  let cppNamespace = "::mlir::tir";
}

def Tir_ForKindAttr : EnumAttr<Tir_Dialect, Tir_ForKind, "for_kind"> {
  let assemblyFormat = "`<` $value `>`";
}

def Tir_IterKindAttr : EnumAttr<Tir_Dialect, Tir_IterKind, "iter_kind"> {
  let assemblyFormat = "`<` $value `>`";
}

def Tir_ScopeAttr : AttrDef<Tir_Dialect, "Scope"> {
  let mnemonic = "scope";
  let summary = "The memory that holds a buffer";
  let description = [{
    The memory space of a `memref`: `global`, `shared`, `local`, `warp` or a
    `wmma` or `mma` fragment, with an optional suffix, as in `shared.dyn`. A
    `memref` with no memory space is `global`. On a CPU all scopes are
    ordinary memory.

    ```mlir
    memref<4x64xf32, #tir.scope<"local">>
    ```
  }];
  let parameters = (ins StringRefParameter<"the scope's name">:$value);
  let assemblyFormat = "`<` $value `>`";
  let genVerifyDecl = 1;
}

def Tir_IndexMapAttr : AttrDef<Tir_Dialect, "IndexMap"> {
  let mnemonic = "index_map";
  let summary = "A map from logical to physical indices";
  let description = [{
    An affine map with no symbols, which multiplies and divides only by
    constants. Each separator is the position of a result at which flattening
    starts a new axis.

    ```mlir
    #tir.index_map<(i, j) -> (j floordiv 4, i, j mod 4), separators = [1]>
    ```
  }];
  let parameters = (ins "::mlir::AffineMap":$map,
                        ArrayRefParameter<"int64_t">:$separators);
  let hasCustomAssemblyFormat = 1;
  let genVerifyDecl = 1;
}

def Tir_VirtualDeviceAttr : AttrDef<Tir_Dialect, "VirtualDevice"> {
  let mnemonic = "virtual_device";
  let summary = "A place where stages run and buffers live";
  let description = [{
    Each field is optional. A device with only some fields refers to the one
    device of its module that has them. The type is `cpu`, `cuda` or `gpusim`.

    ```mlir
    #tir.virtual_device<name = "big", type = "cpu", id = 0, target = "cpu -mcpu=haswell">
    ```
  }];
  let parameters = (ins
    OptionalParameter<"::mlir::StringAttr">:$name,
    OptionalParameter<"::mlir::StringAttr">:$type,
    OptionalParameter<"std::optional<int64_t>">:$id,
    OptionalParameter<"::mlir::StringAttr">:$target,
    OptionalParameter<"::mlir::StringAttr">:$scope);
  let assemblyFormat = "`<` struct(params) `>`";
  let genVerifyDecl = 1;
}

class Tir_Op<string mnemonic, list<Trait> traits = []>
    : Op<Tir_Dialect, mnemonic, traits>;

class Tir_StatementOp<string mnemonic, list<Trait> traits = []>
    : Tir_Op<mnemonic, traits # [RecursiveMemoryEffects, SingleBlock, NoTerminator]> {
  let regions = (region SizedRegion<1>:$region);
  let hasCustomAssemblyFormat = 1;
  let hasVerifier = 1;
}

defvar Tir_NamesArguments =
    DeclareOpInterfaceMethods<OpAsmOpInterface, ["getAsmBlockArgumentNames"]>;
defvar Tir_BoundsIndices =
    DeclareOpInterfaceMethods<ValueBoundsOpInterface, ["populateBoundsForIndexValue"]>;

def Tir_ForOp : Tir_StatementOp<"for", [
    AllTypesMatch<["min", "extent", "step"]>, Tir_NamesArguments, Tir_BoundsIndices,
    DeclareOpInterfaceMethods<LoopLikeOpInterface, [
        "getLoopInductionVars", "getLoopLowerBounds", "getLoopUpperBounds", "getLoopSteps",
        "getStaticTripCount", "promoteIfSingleIteration"]>]> {
  let summary = "A loop with a kind and annotations";
  let description = [{
    Runs its body for `min`, `min + step`, ... while below `min + extent`. The
    step is positive. The variable is an `index` unless an integer type follows
    the step.

    The kind is `serial`, `parallel`, `vectorized`, `unrolled` or
    `thread_binding`. Iterations of a parallel or vectorized loop must not
    depend on each other. A loop has a thread tag exactly when its kind is
    `thread_binding`. Tags are `blockIdx`, `threadIdx` and `vthread`, followed
    by `.x`, `.y` or `.z`.

    A binding is semantic, and every pass honours it. An annotation is a hint:
    a pass that does not know one keeps it and ignores it.

    ```mlir
    tir.for parallel %i from %c0 extent %n step %c1 {
    }
    tir.for thread_binding "threadIdx.x" %t from %lo extent %w step %one : i32
        annotations {stage = 1} {
    }
    ```
  }];
  let arguments = (ins
    AnySignlessIntegerOrIndex:$min,
    AnySignlessIntegerOrIndex:$extent,
    AnySignlessIntegerOrIndex:$step,
    Tir_ForKindAttr:$kind,
    StrAttr:$var_name,
    OptionalAttr<StrAttr>:$thread,
    OptionalAttr<DictionaryAttr>:$annotations);
  let extraClassDeclaration = [{
    BlockArgument getInductionVar() { return getBody()->getArgument(0); }

    /// Whether the loop counts an `index` from 0 in steps of 1.
    bool isNormalized();

    /// The loop whose variable is `value`, or null.
    static ForOp getOwnerOf(Value value);
  }];
}

def Tir_LaunchThreadOp : Tir_StatementOp<"launch_thread", [Tir_NamesArguments, Tir_BoundsIndices]> {
  let summary = "Runs its body once on each thread of a tag";
  let description = [{
    The low-level form of a bound loop. It counts from 0 and has no
    annotations.

    ```mlir
    tir.launch_thread "blockIdx.x" %bx extent %c128 {
    }
    ```
  }];
  let arguments = (ins
    AnySignlessIntegerOrIndex:$extent, StrAttr:$thread, StrAttr:$var_name);
}

def Tir_BlockOp : Tir_StatementOp<"block", [
    AttrSizedOperandSegments, Tir_NamesArguments, Tir_BoundsIndices]> {
  let summary = "A named unit of computation";
  let description = [{
    Binds each iterator to a value, and runs its body if the predicate holds.
    An iterator is `spatial`, `reduce` or `opaque`, and has a domain with a
    minimum and an extent. The body may start with a `tir.init`. What a block
    reads and writes is inferred from its body.

    ```mlir
    tir.block "sum" (spatial %vi from %c0 extent %c8 = %i,
                     reduce %vk from %c0 extent %n = %k) where %inside {
      tir.init {
        memref.store %zero, %Y[%vi] : memref<8xf32>
      }
      ...
    }
    ```
  }];
  let arguments = (ins
    Variadic<Index>:$mins,
    Variadic<Index>:$extents,
    Variadic<Index>:$bindings,
    Optional<I1>:$predicate,
    StrAttr:$block_name,
    TypedArrayAttrBase<Tir_IterKindAttr, "iterator kinds">:$iter_kinds,
    StrArrayAttr:$iter_names,
    OptionalAttr<DictionaryAttr>:$annotations);
  let extraClassDeclaration = [{
    IterKind getIterKind(unsigned position) {
      return cast<IterKindAttr>(getIterKinds()[position]).getValue();
    }
  }];
}

def Tir_InitOp : Tir_StatementOp<"init", [HasParent<"BlockOp">, NoRegionArguments]> {
  let summary = "The start of a reduction";
  let description = [{
    Runs when all the reduce iterators of its block are at their minimum. A
    block has at most one, and writes nothing before it.
  }];
}

def Tir_AllocOp : Tir_Op<"alloc", [
    DeclareOpInterfaceMethods<ValueBoundsOpInterface, ["populateBoundsForShapedValueDim"]>,
    DeclareOpInterfaceMethods<OpAsmOpInterface, ["getAsmResultNames"]>]> {
  let summary = "Scratch memory that the lowering may move and shrink";
  let description = [{
    Allocates an uninitialised buffer that lives to the end of the enclosing
    region. Inside a loop, each iteration has its own. There is one operand
    for each dynamic size.

    `unsigned` records how the script reads the elements. `align` lists
    triples of an axis, a factor and an offset: the stride of that axis is
    padded until it leaves the offset when divided by the factor. A buffer of
    constant shape may have constant strides in its type instead.

    ```mlir
    %tile = tir.alloc(%n) align [0, 32, 8] : memref<?x64xf16, #tir.scope<"shared">>
    ```
  }];
  let arguments = (ins
    Variadic<Index>:$sizes,
    StrAttr:$buffer_name,
    UnitAttr:$is_unsigned,
    OptionalAttr<DenseI64ArrayAttr>:$align);
  let results = (outs Res<AnyMemRef, "", [MemAlloc<DefaultResource, 0, FullEffect>]>:$buffer);
  let hasCustomAssemblyFormat = 1;
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    /// The extent of each axis.
    SmallVector<OpFoldResult> getMixedSizes();
  }];
}

def Tir_MatchShapeOp : Tir_Op<"match_shape"> {
  let summary = "States the dynamic sizes of a parameter";
  let description = [{
    Ties each dynamic size of a parameter to a value computed from other sizes
    and from scalar parameters. The entry point refuses a call that breaks the
    tie, so passes may rely on it. The dynamic strides may follow the sizes.

    ```mlir
    %n = memref.dim {tir.name = "n"} %A, %c0 : memref<?xf32>
    tir.match_shape %B[%n] : memref<?x4xf32>
    ```
  }];
  let arguments = (ins AnyMemRef:$buffer, Variadic<Index>:$sizes);
  let assemblyFormat = "$buffer `[` $sizes `]` attr-dict `:` type($buffer)";
  let hasVerifier = 1;
}

def Tir_IntrinsicOp : Tir_Op<"intrinsic", [NoMemoryEffect]> {
  let summary = "A machine instruction that touches no memory";
  let description = [{
    The name is that of an LLVM intrinsic. Stored programs may also name
    `warp.mma`, `warp.ldmatrix` or `warp.ldmatrix.trans`, which
    `--tir-upgrade-intrinsics` turns into `tir.mma` and `tir.load_matrix`.

    ```mlir
    %sums = tir.intrinsic "llvm.aarch64.neon.sdot"(%c, %a, %b)
        : (vector<4xi32>, vector<16xi8>, vector<16xi8>) -> vector<4xi32>
    ```
  }];
  let arguments = (ins StrAttr:$callee, Variadic<AnyType>:$arguments);
  let results = (outs AnyType:$result);
  let assemblyFormat = [{
    $callee `(` $arguments `)` attr-dict `:` functional-type($arguments, $result)
  }];
  let hasVerifier = 1;
}

class Tir_DivisionOp<string mnemonic>
    : Tir_Op<mnemonic, [Pure, SameOperandsAndResultType, Tir_BoundsIndices,
        DeclareOpInterfaceMethods<InferIntRangeInterface, ["inferResultRanges"]>
      ] # ElementwiseMappable.traits> {
  let arguments = (ins
    SignlessIntegerOrIndexLike:$lhs,
    SignlessIntegerOrIndexLike:$rhs,
    UnitAttr:$is_unsigned);
  let results = (outs SignlessIntegerOrIndexLike:$result);
  let assemblyFormat = "(`unsigned` $is_unsigned^)? $lhs `,` $rhs attr-dict `:` type($result)";
  let hasFolder = 1;
}

def Tir_FloorDivOp : Tir_DivisionOp<"floordiv"> {
  let summary = "Integer division that rounds down and never traps";
  let description = [{
    Division by zero gives 0, and the lowest value divided by -1 wraps.

    ```mlir
    %q = tir.floordiv %a, %b : i32
    ```
  }];
}

def Tir_FloorModOp : Tir_DivisionOp<"floormod"> {
  let summary = "The remainder of `tir.floordiv`";
  let description = [{
    The result has the sign of the divisor. A zero divisor gives 0.

    ```mlir
    %r = tir.floormod unsigned %a, %b : i8
    ```
  }];
}

include "IR/ControlOps.td"
include "IR/ThreadOps.td"
include "IR/ExternalOps.td"
include "IR/TileOps.td"
include "IR/AsyncOps.td"

#endif // TIR_IR_TIR_TD
