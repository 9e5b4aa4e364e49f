//! The kernels against f64 references: on CUDA where there is a card, and otherwise on Vulkan.

mod activation;
mod attention;
mod convolution;
mod cross_entropy;
mod epilogue;
mod fp8;
mod gemm;
mod groups;
mod index;
mod ktree;
mod on_f16;
mod optimizer;
mod rounding;
mod rows;
mod sum;
mod support;
mod views;
