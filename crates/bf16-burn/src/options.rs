//! What a user chooses.

use std::path::PathBuf;

use bf16_kernels::Dtype;
use burn::tensor::FloatDType;

use crate::error::{Error, invalid};

/// How a device trains.
///
/// ```no_run
/// use burn::tensor::{Device, FloatDType};
///
/// let options = bf16_burn::Options::default().mixed(true).dtype(FloatDType::F16);
/// let device = options.install(Device::cuda(0))?;
/// # Ok::<(), bf16_burn::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Options {
    pub(crate) dtype: FloatDType,
    pub(crate) mixed: bool,
    pub(crate) autocast: bool,
    pub(crate) strict: bool,
    pub(crate) deterministic: bool,
    pub(crate) stochastic_rounding: bool,
    pub(crate) fp8: bool,
    pub(crate) fp8_smallest_layer: usize,
    pub(crate) max_tensor_parallel: Option<usize>,
    pub(crate) bf16_tree_nodes: bool,
    pub(crate) cublas: bool,
    pub(crate) gemm_kernel: Option<String>,
    pub(crate) attention_kernel: Option<String>,
    pub(crate) bundle: Option<PathBuf>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            dtype: FloatDType::BF16,
            mixed: false,
            autocast: false,
            strict: false,
            deterministic: false,
            stochastic_rounding: false,
            fp8: false,
            fp8_smallest_layer: 1800,
            max_tensor_parallel: Some(8),
            bf16_tree_nodes: false,
            cublas: false,
            gemm_kernel: None,
            attention_kernel: None,
            bundle: None,
        }
    }
}

impl Options {
    /// The half type: `BF16`, the default, or `F16`.
    pub fn dtype(self, dtype: FloatDType) -> Self {
        Self { dtype, ..self }
    }

    /// Keeps every tensor in f32 for the program, and rounds only the operands and results of
    /// products. It is about as fast as having every tensor in the half type.
    pub fn mixed(self, mixed: bool) -> Self {
        Self { mixed, ..self }
    }

    /// Keeps tensors in f32, and rounds only the operands of matmul, linear and attention.
    pub fn autocast(self, autocast: bool) -> Self {
        Self { autocast, ..self }
    }

    /// Panics instead of falling back to a stock kernel, or of skipping an autotune candidate
    /// that failed.
    pub fn strict(self, strict: bool) -> Self {
        Self { strict, ..self }
    }

    /// Gives a row the same bits for any batch size, run or tuning result.
    pub fn deterministic(self, deterministic: bool) -> Self {
        Self { deterministic, ..self }
    }

    /// The most shards whose results must agree bit for bit: a power of two, 8 by default. It sets
    /// the leaves of the K-tree, so it is part of the result's definition.
    pub fn max_tensor_parallel(self, shards: usize) -> Self {
        Self { max_tensor_parallel: Some(shards), ..self }
    }

    /// Gives the K-tree leaves 32 wide. They serve any number of shards, and are slower.
    pub fn narrowest_tree_leaves(self) -> Self {
        Self { max_tensor_parallel: None, ..self }
    }

    /// Rounds every leaf and node of the K-tree to bf16, which is less accurate.
    pub fn bf16_tree_nodes(self, bf16_tree_nodes: bool) -> Self {
        Self { bf16_tree_nodes, ..self }
    }

    /// Adam, AdamW and SGD keep no f32 master weights, and round each update stochastically.
    pub fn stochastic_rounding(self, stochastic_rounding: bool) -> Self {
        Self { stochastic_rounding, ..self }
    }

    /// Runs the three products of each large Linear layer in FP8. It needs Ada, Hopper or later.
    pub fn fp8(self, fp8: bool) -> Self {
        Self { fp8, ..self }
    }

    /// A layer stays in the half type if the harmonic mean of its rows, inputs and outputs is under
    /// `size`. Under the default, 1,800, casting its operands costs more than FP8 saves.
    pub fn fp8_smallest_layer(self, size: usize) -> Self {
        Self { fp8_smallest_layer: size, ..self }
    }

    /// Lets cuBLAS compete with our GEMM kernels.
    pub fn cublas(self, cublas: bool) -> Self {
        Self { cublas, ..self }
    }

    /// Forces a GEMM kernel, or a family of them, by the name that `bf16 tune` prints.
    pub fn gemm_kernel(self, name: &str) -> Self {
        Self { gemm_kernel: Some(name.into()), ..self }
    }

    /// Forces attention's kernels: `wgmma`, `mma` or `portable`.
    pub fn attention_kernel(self, name: &str) -> Self {
        Self { attention_kernel: Some(name.into()), ..self }
    }

    /// Takes compiled kernels and tuning results from a file that [`save_bundle`](crate::save_bundle) wrote. The job
    /// that made it then needs neither NVRTC nor CUDA's headers.
    pub fn bundle(self, path: impl Into<PathBuf>) -> Self {
        Self { bundle: Some(path.into()), ..self }
    }
}

pub(crate) fn half_dtype(dtype: FloatDType) -> Result<Dtype, Error> {
    match dtype {
        FloatDType::BF16 => Ok(Dtype::Bf16),
        FloatDType::F16 => Ok(Dtype::F16),
        other => Err(invalid(format!("{other:?} is not a half type: choose BF16 or F16"))),
    }
}
