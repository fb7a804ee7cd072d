include "Transforms/PassBase.td"

def PlanDevicesPass
    : TirPass<"tir-plan-devices", "ModuleOp", ["func::FuncDialect"]> {
  let isPublic = true;
  let summary = "Give each stage a device, and copy buffers between memories";
  let details = [{
    A stage is a top-level statement of a public function. It runs on the one
    of the module's `tir.devices` that the `tir.device` of its blocks refers to.
    Unplaced stages that hand each other data follow their neighbours if those
    all agree, and otherwise take the first device. The neighbour of a stage
    with no producer, or no consumer, is the device that holds its parameters.

    Each stage becomes a private function with a `tir.device`, and takes with it
    the scratch that only it uses. What is left allocates, copies and calls.
    Every buffer there has a `tir.device` with a scope.

    CPU devices share one memory, and each other device has its own. A
    `memref.copy` brings a buffer to a memory when a stage there needs what was
    last written elsewhere, and takes each result back to its parameter. A stage
    needs nothing of a buffer if it writes all of it first. The pass proves that
    from the subscripts, or trusts a `tir.overwrites` that the program puts on a store.
  }];
}
