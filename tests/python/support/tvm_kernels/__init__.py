"""The kernels that TVM installs, with inputs and references for them."""
