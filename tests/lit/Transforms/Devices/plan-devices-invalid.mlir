// RUN: tir-opt %s --tir-plan-devices --split-input-file --verify-diagnostics

// expected-error @+1 {{the target "cuda" is not of type "cpu"}}
#device = #tir.virtual_device<type = "cpu", target = "cuda">

// -----

// expected-error @+1 {{unknown device type "tpu"}}
#device = #tir.virtual_device<type = "tpu">

// -----

// expected-error @+1 {{a virtual id must not be negative}}
#device = #tir.virtual_device<id = -1>

// -----

// expected-error @+1 {{the name of a device must not be empty}}
#device = #tir.virtual_device<name = "">

// -----

// expected-error @+1 {{must list at least one #tir.virtual_device}}
module attributes {tir.devices = []} {}

// -----

// expected-error @+1 {{needs a list of devices}}
module {}

// -----

// expected-error @+1 {{two devices are named `a`}}
module attributes {tir.devices = [#tir.virtual_device<name = "a", type = "cpu">,
                                  #tir.virtual_device<name = "a", type = "cuda">]} {}

// -----

module attributes {tir.devices = [#tir.virtual_device<name = "a", type = "cpu">]} {
  func.func @upstream_scratch() {
    // expected-error @+1 {{but not the result of this `memref.alloc`}}
    %B = memref.alloc() : memref<4xf32>
    return
  }
}

// -----

module attributes {tir.devices = [#tir.virtual_device<name = "a", type = "cpu">]} {
  func.func @loaded_size(%N: memref<index>) {
    %n = memref.load %N[] : memref<index>
    // expected-error @+1 {{its size cannot depend on the contents of a buffer}}
    %B = tir.alloc(%n) : memref<?xindex>
    memref.store %n, %B[%n] : memref<?xindex>
    memref.store %n, %B[%n] : memref<?xindex>
    return
  }
}
