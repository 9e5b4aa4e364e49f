//! The kernels against f64 references: on CUDA where there is a card, and otherwise on Vulkan.

mod gemm;
mod ktree;
mod support;
