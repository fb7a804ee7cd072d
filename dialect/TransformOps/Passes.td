include "Transforms/PassBase.td"

def AutoSchedulePass : TirPass<"tir-auto-schedule", "ModuleOp"> {
  let summary = "Schedule each public function by the rules";
  let isPublic = true;
  let details = [{
    Does what `tb.auto_schedule` does, and so calls Python. A nest that no rule
    takes gets a warning. For a CPU, it records the width of the vectors on the
    module, where the lowering finds it.
  }];
  let whyNotUpstream = [{
    Upstream has no automatic scheduler for loops.
  }];
  let options = [
    Option<"target", "target", "std::string", "\"cpu\"",
           "The machine to schedule for, as `tb.Target` spells it">,
    ListOption<"sizes", "sizes", "std::string",
               "The typical value or the range of symbolic sizes, as in `m=64,n=1:512`">,
    ListOption<"constants", "constants", "std::string",
               "The inputs whose layouts the rules may choose">];
}
