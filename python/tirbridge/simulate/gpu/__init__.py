"""Running the `gpu` dialect on the CPU, and finding what a GPU would get wrong silently.

The threads of several blocks run in step, as the lanes of NumPy arrays. That is one legal order of
many, so every access is also compared with the earlier ones that nothing orders it against.
In a kernel with Hopper's asynchronous ops, warpgroups run apart instead, and wait for each other.
"""

from tirbridge.simulate.gpu.host import simulate

__all__ = ["simulate"]
