// Exits, and the choice of code for one target. Part of Tir.td.

class Tir_ExitOp<string mnemonic>
    : Tir_Op<mnemonic, [MemoryEffects<[MemWrite]>]> {
  let assemblyFormat = "attr-dict";
  let hasVerifier = 1;
}

def Tir_BreakOp : Tir_ExitOp<"break"> {
  let summary = "Leaves the innermost loop";
  let description = [{
    The loop is a `tir.for` or an `scf.while` that carries no values, and only
    `scf.if` and `tir.block` may lie between it and the exit. A loop that is
    bound to threads cannot be left. `--tir-lower-exits` turns every exit into
    conditions, which is the form that a schedule sees.

    ```mlir
    scf.if %found {
      tir.break
    }
    ```
  }];
}

def Tir_ContinueOp : Tir_ExitOp<"continue"> {
  let summary = "Ends this iteration of the innermost loop";
  let description = [{
    The rules are those of `tir.break`, but the loop may be bound to threads.
  }];
}

def Tir_ReturnOp : Tir_ExitOp<"return"> {
  let summary = "Ends the function, or inside a kernel, this thread";
  let description = [{
    The function must have no results. Inside a kernel, it ends this iteration
    of the innermost bound loop, and no statement of the kernel may follow that
    loop.
  }];
}

def Tir_HasPtxOp : Tir_Op<"has_ptx", [Pure]> {
  let summary = "Whether the function is being compiled to PTX";
  let description = [{
    It is false on a CPU, in the interpreter and in the simulator. The branch
    that is not taken is dropped before anything else is lowered, so the other
    may hold what only one target can run.

    ```mlir
    %is_cuda = tir.has_ptx
    ```
  }];
  let results = (outs I1:$result);
  let assemblyFormat = "attr-dict";
}
