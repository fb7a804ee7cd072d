include "Transforms/PassBase.td"

def FlattenBuffersPass : TirPass<"tir-flatten-buffers"> {
  let isPublic = true;
  let summary = "Access every buffer through one index";
  let details = [{
    Scratch becomes one-dimensional, with the strides that its `align` or its
    type asks for. A parameter keeps its type and gains a flat view, which is
    read at the declared offset and strides. A buffer with k `tir.separators`
    keeps k + 1 axes. Flattening twice changes nothing.
  }];
  let options = [
    Option<"keepGlobal", "keep-global", "bool", "false",
           "Flatten only shared and local scratch">,
    Option<"ignoreSeparators", "ignore-separators", "bool", "false",
           "Leave one axis in every buffer, for a target whose memory is flat">];
}

def ApplyLayoutTransformsPass
    : TirPass<"tir-apply-layout-transforms", "ModuleOp"> {
  let isPublic = true;
  let summary = "Move the elements of each buffer to where its `tir.layout` says";
  let details = [{
    Rewrites the shape and every load and store of a parameter or `tir.alloc`
    from the forward map alone. The map's separators become `tir.separators`,
    and a parameter records the map in `tir.packed`. Padding is left unwritten.

    Each new axis reaches to the largest index that the map gives. A remainder
    keeps its full extent. It is an error if the map gives a negative index, if
    it sends two elements to one place for any value of the dynamic sizes, or if
    a call could no longer tell one of those sizes.
  }];
}

def PackNibblesPass : TirPass<"tir-pack-nibbles", "ModuleOp"> {
  let summary = "Store two 4-bit integers in each byte";
  let details = [{
    A flat buffer of `i4` becomes one of `i8`, with its first element in the low
    half of the first byte. A parameter keeps its shape, which counts elements.
    A store reads its byte and writes it back, and does so atomically where
    another thread may write the other half.
  }];
  let whyNotUpstream = [{
    The narrow type emulation changes a parameter's shape, and makes either all
    stores atomic or none.
  }];
}
