"""The layers' matrix products, arranged for a GPU.

Its attention kernel reads [rows, length, heads, size]. Written as below, the products give and take
that order in memory, and the transpositions cost nothing.
"""

from pipeline.models.kernels import Kernels

GPU_KERNELS = Kernels(
    to_heads=lambda x, weight: (x @ weight.T).mT, from_heads=lambda x, weight: x.mT @ weight.T
)
# XLA would compile and time many kernels of its own for each product, beside those of cuBLAS.
GPU_COMPILER_OPTIONS = {"xla_gpu_enable_triton_gemm": False}
