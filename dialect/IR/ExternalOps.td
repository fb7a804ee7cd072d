// The ways out of a program. Part of Tir.td.

class Tir_ForeignOp<string mnemonic>
    : Tir_Op<mnemonic, [DeclareOpInterfaceMethods<MemoryEffectsOpInterface>]> {
  let arguments = (ins StrAttr:$callee, Variadic<AnyType>:$arguments,
                       StrArrayAttr:$access, UnitAttr:$is_pure);
  let results = (outs Optional<AnyType>:$result);
  let assemblyFormat = [{
    (`pure` $is_pure^)? $callee `(` $arguments `)` `access` $access attr-dict
    `:` functional-type($arguments, results)
  }];
  let hasVerifier = 1;
}

def Tir_CallExternOp : Tir_ForeignOp<"call_extern"> {
  let summary = "Calls a C function, with declared effects";
  let description = [{
    A buffer and the `index` after it are passed as one pointer, to the element
    that lies so far after the buffer's first. `access` says for each buffer
    whether the function reads it, writes it or does both: `r`, `w` or `rw`. The
    function must touch no other element of the program, so a `memref.subview`
    narrows what it declares. Unless it is `pure`, it also has effects outside
    the program, and keeps its order with other such calls.

    ```mlir
    %y = tir.call_extern pure "cbrtf"(%x) access [] : (f32) -> f32
    tir.call_extern "fill"(%A, %c0, %n) access ["w"] : (memref<?xf32>, index, i64) -> ()
    ```
  }];
}

def Tir_InlinePtxOp : Tir_ForeignOp<"inline_ptx"> {
  let summary = "Runs some PTX, with declared effects";
  let description = [{
    The operands and effects are those of `tir.call_extern`. In the text, `%0`,
    `%1` and so on are the registers of the result and then of the operands. A
    vector of 32 bits takes one register, and a wider result one for each lane.

    ```mlir
    %y = tir.inline_ptx pure "tanh.approx.f32 %0, %1;"(%x) access [] : (f32) -> f32
    ```
  }];
}

def Tir_PrintOp : Tir_Op<"print", [MemoryEffects<[MemWrite]>]> {
  let summary = "Writes numbers and text to the standard output";
  let description = [{
    A value goes between each two `texts`. `unsigned_values` lists the positions
    of the integers that have no sign. `formats` may give each value a field of
    C's `printf` with no length, such as `%5.2f`.

    ```mlir
    tir.print ["x = ", "\n"] (%x : f32)
    ```
  }];
  let arguments = (ins StrArrayAttr:$texts, Variadic<Tir_Number>:$values,
                       DefaultValuedAttr<DenseI64ArrayAttr, "{}">:$unsigned_values,
                       OptionalAttr<StrArrayAttr>:$formats);
  let assemblyFormat = "$texts (` ` `(` $values^ `:` type($values) `)`)? attr-dict";
  let hasVerifier = 1;
}
